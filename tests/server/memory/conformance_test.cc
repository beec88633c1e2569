// What memory.h promises, for every back end.
#include <sys/mman.h>

#include <algorithm>
#include <cstring>
#include <functional>
#include <string>

#include "common/base/parallel.h"
#include "common/cuda/imported_memory.h"
#include "common/os/mapping.h"
#include "server/memory/cuda_memory.h"
#include "server/memory/host_memory.h"
#include "tests/gpu/support/gpu_test.h"
#include "tests/support/status_matchers.h"

namespace weightd {
namespace {

constexpr uint64_t kChunk = SegmentBuilder::kChunkBytes;

using Buffer = std::vector<std::byte>;
// Reads a segment as a client does: through a mapping of its own.
using ClientView = std::function<Buffer()>;

Status FillChunk(SegmentBuilder& builder, const Buffer& bytes, uint64_t index) {
  const uint64_t offset = index * kChunk;
  const uint64_t length = std::min(kChunk, bytes.size() - offset);
  return builder.Fill(offset, length, [&](MutableBytes out, Preparation& preparation) -> Status {
    EXPECT_EQ(out.size(), length);
    WEIGHTD_RETURN_IF_ERROR(preparation.Finish());
    std::memcpy(out.data(), bytes.data() + offset, length);
    return OkStatus();
  });
}

class MemoryBackendTest : public testing::TestWithParam<std::string> {
 protected:
  void SetUp() override {
    if (GetParam() == "host") {
      backend_ = CreateHostBackend();
      return;
    }
    if (!HaveGpu()) GTEST_SKIP() << "no GPU";
    ASSERT_OK_AND_ASSIGN(device_, cuda::Device::ByOrdinal(0));
    ASSERT_OK_AND_ASSIGN(backend_, CreateCudaBackend(device_));
  }

  Buffer Contents(uint64_t nbytes, uint64_t seed) const {
    return Pattern(backend_->Footprint(nbytes), seed);
  }

  // Fills the chunks last to first.
  std::unique_ptr<SegmentMemory> Build(const Buffer& bytes, size_t threads = 1) const {
    const auto builder = backend_->Allocate(bytes.size()).value();
    const size_t chunks = AlignUp(bytes.size(), kChunk) / kChunk;
    EXPECT_OK(ParallelFor(chunks, threads,
                          [&](size_t i) { return FillChunk(*builder, bytes, chunks - 1 - i); }));
    return builder->Seal().value();
  }

  ClientView Attach(const SegmentMemory& segment, uint64_t bytes) const {
    if (device_ != nullptr) {
      const auto imports = cuda::ImportReadOnly(device_, {{{segment.descriptor(), bytes}}}).value();
      return [imports, bytes, this] { return Download(device_, imports[0].get(), bytes); };
    }
    const auto mapping = std::make_shared<Mapping>(
        Mapping::Create(segment.descriptor(), 0, bytes, Mapping::Access::kCopyOnWrite).value());
    return [mapping, bytes] {
      Buffer out(bytes);
      std::memcpy(out.data(), mapping->bytes().data(), bytes);
      return out;
    };
  }

  std::shared_ptr<cuda::Device> device_;
  std::unique_ptr<MemoryBackend> backend_;
};

TEST_P(MemoryBackendTest, AFootprintCoversItsBytesAndWastesUnderAChunk) {
  for (const uint64_t nbytes : {uint64_t{1}, kChunk - 1, kChunk, kChunk + 1, 5 * kGiB + 3}) {
    const uint64_t footprint = backend_->Footprint(nbytes);
    EXPECT_GE(footprint, nbytes);
    EXPECT_LT(footprint, nbytes + kChunk);
    EXPECT_EQ(backend_->Footprint(footprint), footprint);
  }
}

TEST_P(MemoryBackendTest, AClientSeesWhatWasFilled) {
  for (const uint64_t nbytes : {uint64_t{1}, kChunk, 2 * kChunk + 4097}) {
    const Buffer bytes = Contents(nbytes, nbytes);
    EXPECT_TRUE(Attach(*Build(bytes), bytes.size())() == bytes) << nbytes;
  }
}

TEST_P(MemoryBackendTest, ReadGivesAnyRange) {
  const Buffer bytes = Contents(2 * kChunk, 1);
  const auto segment = Build(bytes);
  for (const uint64_t offset : {uint64_t{0}, kChunk - 7, 2 * kChunk - 100}) {
    Buffer out(100);
    ASSERT_OK(segment->Read(offset, out));
    EXPECT_EQ(std::memcmp(out.data(), bytes.data() + offset, out.size()), 0) << offset;
  }
}

TEST_P(MemoryBackendTest, MoreThreadsAndChunksThanAnyRingHasSlotsMixNothingUp) {
  const Buffer bytes = Contents(80 * kChunk, 2);
  EXPECT_TRUE(Attach(*Build(bytes, 70), bytes.size())() == bytes);
}

TEST_P(MemoryBackendTest, SegmentsAreBuiltAtOnce) {
  EXPECT_OK(ParallelFor(4, 4, [&](size_t seed) {
    const Buffer bytes = Contents(5 * kChunk, seed);
    EXPECT_TRUE(Attach(*Build(bytes, 2), bytes.size())() == bytes);
    return OkStatus();
  }));
}

TEST_P(MemoryBackendTest, AClientsMappingOutlivesTheSegmentAndTheBackend) {
  const Buffer bytes = Contents(kChunk, 3);
  const ClientView view = Attach(*Build(bytes), bytes.size());
  Build(Contents(kChunk, 4));
  backend_.reset();
  EXPECT_TRUE(view() == bytes);
}

TEST_P(MemoryBackendTest, FailedFillsReturnTheirErrorAndHarmNoLaterSegment) {
  const Buffer bytes = Contents(2 * kChunk, 5);
  {
    ASSERT_OK_AND_ASSIGN(const auto abandoned, backend_->Allocate(bytes.size()));
    for (int attempt = 0; attempt < 100; ++attempt) {
      const auto fail = [](MutableBytes, Preparation&) { return ChangedError("it shrank"); };
      ASSERT_TRUE(FailsWith(abandoned->Fill(kChunk, kChunk, fail), ChangedError, "it shrank"));
    }
    ASSERT_OK(FillChunk(*abandoned, bytes, 0));
  }
  EXPECT_TRUE(Attach(*Build(bytes), bytes.size())() == bytes);
}

TEST_P(MemoryBackendTest, AnAdoptedSegmentOutlivesTheOriginalAndIsHandedOn) {
  const Buffer bytes = Contents(2 * kChunk, 6);
  std::unique_ptr<SegmentMemory> segment = Build(bytes);
  for (int generation = 0; generation < 2; ++generation) {
    ASSERT_OK_AND_ASSIGN(segment,
                         backend_->Adopt(UniqueFd(::dup(segment->descriptor())), bytes.size()));
  }
  Buffer out(bytes.size());
  ASSERT_OK(segment->Read(0, out));
  EXPECT_TRUE(out == bytes);
  EXPECT_TRUE(Attach(*segment, bytes.size())() == bytes);
}

TEST_P(MemoryBackendTest, WhatIsNoSegmentIsNotAdopted) {
  EXPECT_FALSE(backend_->Adopt(UniqueFd(::memfd_create("unsealed", 0)), kChunk).ok());
}

INSTANTIATE_TEST_SUITE_P(All, MemoryBackendTest, testing::Values("host", "cuda"),
                         [](const auto& backend) { return backend.param; });

using CudaBackendTest = GpuTest;

TEST_F(CudaBackendTest, DroppedBuildersAndSegmentsGiveTheirMemoryBack) {
  ASSERT_OK_AND_ASSIGN(const auto backend, CreateCudaBackend(device_));
  const Buffer bytes = Pattern(backend->Footprint(kChunk), 1);
  uint64_t after_first_round = 0;
  for (int round = 0; round < 10; ++round) {
    {
      ASSERT_OK_AND_ASSIGN(const auto builder, backend->Allocate(bytes.size()));
      ASSERT_OK(FillChunk(*builder, bytes, 0));
      if (round % 2 == 0) {
        ASSERT_OK(builder->Seal());
      }
    }
    if (round == 0) after_first_round = FreeBytes(device_);
  }
  EXPECT_EQ(FreeBytes(device_), after_first_round);
}

TEST_F(CudaBackendTest, AFullCardIsOutOfMemory) {
  ASSERT_OK_AND_ASSIGN(const auto backend, CreateCudaBackend(device_));
  EXPECT_TRUE(FailsWith(backend->Allocate(backend->Footprint(device_->total_bytes() + 1)),
                        OutOfMemoryError, device_->uuid()));
}

}  // namespace
}  // namespace weightd
