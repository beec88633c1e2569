#include "server/catalog/lineage.h"

#include <mutex>

#include "common/layout/segment_reader.h"

namespace weightd {
namespace {

class Lineage final : public SegmentSource {
 public:
  Lineage(Facts facts, const Checkpoint::Parts& parts, uint32_t segment, Places& places,
          bool for_gpu)
      : SegmentSource(std::move(facts)),
        model_(parts.model),
        storages_(parts.storages),
        built_(parts.built),
        segment_(segment),
        places_(places),
        for_gpu_(for_gpu) {}

  Status Read(uint64_t offset, MutableBytes out, Preparation& preparation) const override {
    WEIGHTD_RETURN_IF_ERROR(Make(offset, out, preparation));
    if (host_copy_ || built_) return OkStatus();
    places_.source_bytes_read() +=
        SourceBytes(model_->segments[segment_], model_->plan, offset, out.size());
    return CheckUnwritten();
  }

  Status Sample(uint64_t offset, MutableBytes out) const override {
    Preparation none;
    return Make(offset, out, none);
  }

 private:
  Status Make(uint64_t offset, MutableBytes out, Preparation& preparation) const {
    std::call_once(looked_on_host_, [this] {
      static const auto kUpload =
          std::make_shared<const Holder>(Holder{.description = "an upload"});
      if (for_gpu_) host_copy_ = places_.host().TryAcquire(model_->segment_ids[segment_], kUpload);
    });
    if (host_copy_) {
      WEIGHTD_RETURN_IF_ERROR(preparation.Finish());
      const uint64_t stored =
          std::min(out.size(), facts().nbytes - std::min(offset, facts().nbytes));
      std::ranges::fill(out.subspan(stored), std::byte{0});
      return host_copy_->memory().Read(offset, out.first(stored));
    }
    if (storages_ == nullptr) {
      return ChangedError("{} is not resident there; build it again", facts().label);
    }
    return ReadSegment(model_->segments[segment_], model_->plan, *storages_, offset, out,
                       preparation);
  }

  // ReadSegment has looked at the stamps, which not every write moves.
  Status CheckUnwritten() const {
    std::optional<uint32_t> checked;
    for (const Segment::Member& member : model_->segments[segment_].members) {
      for (const Piece& piece : model_->plan.recipes[member.recipe].pieces) {
        const uint32_t source = model_->storages[piece.storage].range.source;
        if (std::exchange(checked, source) == source) continue;
        const File& file = storages_->source(source).file();
        WriteWatch& watch = places_.write_watch();
        if (watch.WrittenSince(file, model_->eras[source]) ||
            watch.RewrittenSince(file, file.identity(), model_->guards[source])) {
          return file.Changed();
        }
      }
    }
    return OkStatus();
  }

  const std::shared_ptr<const Model> model_;
  const std::shared_ptr<const StorageReader> storages_;
  const bool built_;
  const uint32_t segment_;
  Places& places_;
  const bool for_gpu_;
  mutable std::once_flag looked_on_host_;
  mutable std::optional<Lease> host_copy_;
};

}  // namespace

Cache::SourcePtr LineageOf(SegmentSource::Facts facts, const Checkpoint::Parts& parts,
                           uint32_t segment, Places& places, bool for_gpu) {
  return std::make_shared<Lineage>(std::move(facts), parts, segment, places, for_gpu);
}

}  // namespace weightd
