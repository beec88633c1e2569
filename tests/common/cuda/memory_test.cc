#include <fcntl.h>

#include <cstdlib>

#include "common/base/bytes.h"
#include "common/cuda/copy.h"
#include "common/cuda/exported_memory.h"
#include "common/cuda/imported_memory.h"
#include "common/cuda/private_memory.h"
#include "tests/gpu/support/gpu_test.h"
#include "tests/support/status_matchers.h"

namespace weightd::cuda {
namespace {

class GpuMemoryTest : public GpuTest {
 protected:
  void SetUp() override {
    GpuTest::SetUp();
    if (device_ == nullptr) return;
    unit_ = ExportUnit(*device_).value();
    // The driver's first copy may allocate for itself, which would look like a leak.
    Download(device_, Import(1).get(), 1);
  }

  ExportedMemory Export(uint64_t bytes, uint64_t seed) {
    ExportedMemory memory = AllocateExported(device_, bytes).value();
    EXPECT_OK(Copy(device_, memory.data.get(), Pattern(bytes, seed).data(), bytes, std::nullopt));
    return memory;
  }

  // One unit, whose exporter has let go of it.
  std::shared_ptr<std::byte> Import(uint64_t seed) {
    const ExportedMemory memory = Export(unit_, seed);
    return ImportReadOnly(device_, {{{memory.descriptor.get(), unit_}}}).value().front();
  }

  bool Holds(const std::shared_ptr<std::byte>& memory, uint64_t bytes, uint64_t seed) {
    return Download(device_, memory.get(), bytes) == Pattern(bytes, seed);
  }

  uint64_t unit_ = 0;
};

TEST_F(GpuMemoryTest, ImportsLieSideBySideAndAreFreedOneByOne) {
  const uint64_t before = FreeBytes(device_);
  std::vector<std::shared_ptr<std::byte>> imports;
  {
    const ExportedMemory small = Export(unit_, 1);
    const ExportedMemory large = Export(4 * unit_, 2);
    const SharedHandle handles[] = {{large.descriptor.get(), 4 * unit_},
                                    {small.descriptor.get(), unit_}};
    ASSERT_OK_AND_ASSIGN(imports, ImportReadOnly(device_, handles));
  }
  EXPECT_EQ(imports[1].get(), imports[0].get() + 4 * unit_);
  EXPECT_TRUE(Holds(imports[0], 4 * unit_, 2));

  const uint64_t with_both = FreeBytes(device_);
  imports[0].reset();
  EXPECT_GE(FreeBytes(device_), with_both + 4 * unit_);
  EXPECT_TRUE(Holds(imports[1], unit_, 1));
  imports[1].reset();
  EXPECT_EQ(FreeBytes(device_), before);
}

TEST_F(GpuMemoryTest, AWeakPointerKeepsNoMemory) {
  const uint64_t before = FreeBytes(device_);
  const std::weak_ptr<std::byte> shared = Import(1);
  const std::weak_ptr<std::byte> own = AllocatePrivate(device_, 4 * unit_).value();
  EXPECT_EQ(FreeBytes(device_), before);
}

TEST_F(GpuMemoryTest, NoHandlesGiveNoPointers) {
  EXPECT_TRUE(ImportReadOnly(device_, {}).value().empty());
}

TEST_F(GpuMemoryTest, AFailedImportKeepsNothing) {
  const uint64_t before = FreeBytes(device_);
  {
    const ExportedMemory good = Export(unit_, 1);
    const UniqueFd bad(::open("/dev/null", O_RDONLY | O_CLOEXEC));
    const SharedHandle handles[] = {{good.descriptor.get(), unit_}, {bad.get(), unit_}};
    EXPECT_TRUE(FailsWith(ImportReadOnly(device_, handles), DeviceError, "importing"));
  }
  EXPECT_EQ(FreeBytes(device_), before);
}

TEST_F(GpuMemoryTest, AWriteToAnImportFails) {
  // A fresh process, since the write may kill its context.
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  const auto write = [&] {
    const auto shared = Import(1);
    const Status status =
        Copy(device_, shared.get(), Pattern(unit_, 2).data(), unit_, std::nullopt);
    std::_Exit(DeviceError.Matches(status) ? 0 : 1);
  };
  EXPECT_EXIT(write(), testing::ExitedWithCode(0), "");
}

TEST_F(GpuMemoryTest, DroppingMemoryWaitsForTheWorkThatReadsIt) {
  ASSERT_OK_AND_ASSIGN(auto own, AllocatePrivate(device_, unit_));
  ASSERT_OK_AND_ASSIGN(const auto result, AllocatePrivate(device_, unit_));
  auto shared = Import(3);
  CUstream_st* const stream = CreateStream();
  QueueCopy(own.get(), shared.get(), unit_, stream);
  shared.reset();
  QueueCopy(result.get(), own.get(), unit_, stream);
  own.reset();
  EXPECT_TRUE(Holds(result, unit_, 3));
}

TEST_F(GpuMemoryTest, MemoryDroppedDuringAGraphCaptureGoesAfterTheNextWait) {
  CUstream_st* const working = CreateStream();
  CUstream_st* const capturing = CreateStream();
  ASSERT_OK_AND_ASSIGN(const auto result, AllocatePrivate(device_, unit_));
  const uint64_t before = FreeBytes(device_);
  auto shared = Import(4);
  QueueCopy(result.get(), shared.get(), unit_, working);
  ASSERT_OK(device_->Run([&](const Driver& cu) {
    const CUresult begun =
        DRIVER_FUNCTION(cuStreamBeginCapture)(capturing, CU_STREAM_CAPTURE_MODE_GLOBAL);
    shared.reset();
    CUgraph graph = nullptr;
    DRIVER_FUNCTION(cuStreamEndCapture)(capturing, &graph);
    return cu.Check(begun, "cuStreamBeginCapture");
  }));
  Import(5).reset();
  EXPECT_TRUE(Holds(result, unit_, 4));
  EXPECT_EQ(FreeBytes(device_), before);
}

TEST_F(GpuMemoryTest, ACopyFollowsItsStreamOrElseEveryStream) {
  ASSERT_OK_AND_ASSIGN(const auto buffer, AllocatePrivate(device_, unit_));
  CUstream_st* const stream = CreateStream();
  uint64_t seed = 0;
  for (const std::optional<uintptr_t> order :
       {std::optional(reinterpret_cast<uintptr_t>(stream)), std::optional<uintptr_t>()}) {
    const auto source = Import(++seed);
    QueueCopy(buffer.get(), source.get(), unit_, stream);
    std::vector<std::byte> out(unit_);
    ASSERT_OK(Copy(device_, out.data(), buffer.get(), unit_, order));
    EXPECT_TRUE(out == Pattern(unit_, seed));
  }
}

TEST_F(GpuMemoryTest, APrivateCopyOfAnyLengthIsWritable) {
  const auto shared = Import(6);
  for (const uint64_t bytes : {0, 1, 4097}) {
    ASSERT_OK_AND_ASSIGN(const auto own, AllocatePrivate(device_, bytes));
    ASSERT_OK(Copy(device_, own.get(), shared.get(), bytes, kDefaultStream));
    EXPECT_TRUE(Holds(own, bytes, 6));
    ASSERT_OK(Copy(device_, own.get(), Pattern(bytes, 7).data(), bytes, kDefaultStream));
    EXPECT_TRUE(Holds(own, bytes, 7));
  }
  EXPECT_TRUE(Holds(shared, unit_, 6));
}

TEST_F(GpuMemoryTest, MoreThanTheCardHoldsIsOutOfMemory) {
  const uint64_t too_much = AlignUp(device_->total_bytes() + 1, unit_);
  EXPECT_TRUE(FailsWith(AllocateExported(device_, too_much), OutOfMemoryError, device_->uuid()));
  EXPECT_TRUE(FailsWith(AllocatePrivate(device_, too_much), OutOfMemoryError, "nvidia-smi"));
  EXPECT_TRUE(Holds(Import(8), unit_, 8));
}

}  // namespace
}  // namespace weightd::cuda
