#include "server/loader/load.h"

#include <algorithm>

namespace weightd {

constexpr uint64_t kChunkBytes = SegmentBuilder::kChunkBytes;

Load::Load(std::shared_ptr<const SegmentSource> source, uint64_t footprint, ReadPool& pool,
           std::shared_ptr<ReadPool::Lane> lane)
    : source_(std::move(source)),
      footprint_(footprint),
      pool_(pool),
      lane_(std::move(lane)),
      error_(InterruptedError("nobody needs the segment any more")) {}

void Load::Start(Allocate allocate, FreeSome free_some, Done done) {
  chunks_left_ = AlignUp(footprint_, kChunkBytes) / kChunkBytes;
  job_ = pool_.Submit(lane_, chunks_left_,
                      [self = shared_from_this(), allocate = std::move(allocate),
                       free_some = std::move(free_some), done = std::move(done)](size_t index) {
                        if (!self->stopped_) {
                          const Status status = self->FillChunk(index, allocate, free_some);
                          if (!status.ok() && !self->stopped_.exchange(true)) self->error_ = status;
                        }
                        if (--self->chunks_left_ == 0) done(self->Finish());
                      });
}

void Load::Abandon() {
  stopped_ = true;
  pool_.Detach(lane_, job_);
}

Status Load::FillChunk(size_t index, const Allocate& allocate, const FreeSome& free_some) {
  const auto with_memory = [&](const auto& step) {
    Status status = step();
    // Even the last call may have waited while another thread freed enough.
    for (bool more = true; more && OutOfMemoryError.Matches(status) && !stopped_; status = step()) {
      more = free_some();
    }
    return OutOfMemoryError.Matches(status) ? WithContext(status, source_->facts().label) : status;
  };
  std::call_once(allocated_, [&] {
    const Status status = with_memory([&] { return (builder_ = allocate()).status(); });
    if (!status.ok()) builder_ = status;
  });
  WEIGHTD_RETURN_IF_ERROR(builder_.status());
  const uint64_t offset = index * kChunkBytes;
  const uint64_t length = std::min(kChunkBytes, footprint_ - offset);
  const auto read = [&](MutableBytes chunk, Preparation& preparation) {
    return source_->Read(offset, chunk, preparation);
  };
  WEIGHTD_RETURN_IF_ERROR(with_memory([&] { return (*builder_)->Fill(offset, length, read); }));
  filled_bytes_ += length;
  return OkStatus();
}

StatusOr<std::unique_ptr<SegmentMemory>> Load::Finish() {
  source_.reset();
  const auto builder = std::move(builder_);
  if (stopped_) return error_;
  return (*builder)->Seal();
}

}  // namespace weightd
