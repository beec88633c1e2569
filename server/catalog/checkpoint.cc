#include "server/catalog/checkpoint.h"

#include "common/base/text.h"
#include "common/os/scratch.h"
#include "server/catalog/lineage.h"

namespace weightd {

std::vector<SegmentId> SegmentIds(const Model& model, uint64_t domain,
                                  std::optional<std::span<const uint32_t>> segments) {
  std::vector<SegmentId> ids;
  if (segments) {
    for (const uint32_t segment : *segments) ids.push_back(model.segment_ids[segment]);
  } else {
    ids = model.segment_ids;
  }
  for (SegmentId& id : ids) id.domain = domain;
  return ids;
}

void EvictSegments(Cache& cache, std::span<const SegmentId> ids, v1::EvictResponse& response) {
  response.set_freed_bytes(response.freed_bytes() + cache.Evict(ids));
  response.set_kept_bytes(response.kept_bytes() + cache.UsageOf(ids).held_bytes);
}

Checkpoint::~Checkpoint() {
  for (Cache* cache : prefetcher_.Stop()) {
    cache->ForgetPrefetch(SegmentIds(model(), places_.DomainOf(*cache, user())));
  }
}

std::vector<uint32_t> Checkpoint::LoadedSegments() const {
  std::vector<uint32_t> segments;
  for (uint32_t index = 0; index < model().segments.size(); ++index) {
    if (!model().segments[index].in_place) segments.push_back(index);
  }
  return segments;
}

StatusOr<std::vector<Lease>> Checkpoint::Acquire(std::span<const uint32_t> segments, Cache& cache,
                                                 const std::shared_ptr<const Holder>& holder,
                                                 KeepWaiting keep_waiting) {
  WEIGHTD_ASSIGN_OR_RETURN(const auto ids, IdsOf(segments, cache));
  prefetcher_.Skip(cache, ids);
  return cache.Acquire(SourcesOf(segments, ids, cache), holder, keep_waiting);
}

StatusOr<std::vector<Lease>> Checkpoint::AcquireResident(
    std::span<const uint32_t> segments, const std::shared_ptr<const Holder>& holder) {
  Cache& cache = places_.host();
  WEIGHTD_ASSIGN_OR_RETURN(const auto ids, IdsOf(segments, cache));
  std::vector<Lease> leases = cache.AcquireResident(ids, holder);
  if (!leases.empty()) prefetcher_.Skip(cache, ids);
  return leases;
}

Status Checkpoint::Prefetch(std::span<const uint32_t> segments, Cache& cache) {
  std::vector<uint32_t> loaded;
  for (const uint32_t segment :
       segments.first(std::min(segments.size(), model().segments.size()))) {
    if (segment < model().segments.size() && model().segments[segment].in_place) {
      WarmPageCache(*model().segments[segment].in_place);
    } else {
      loaded.push_back(segment);
    }
  }
  WEIGHTD_ASSIGN_OR_RETURN(const auto ids, IdsOf(loaded, cache));
  prefetcher_.Add(cache, SourcesOf(loaded, ids, cache));
  return OkStatus();
}

void Checkpoint::WarmPageCache(const FileRange& range) const {
  places_.pool().Submit(
      std::make_shared<ReadPool::Lane>(Priority::kBackground, prefetcher_.team()),
      AlignUp(range.length, Scratch::kBytes) / Scratch::kBytes,
      [range, open = std::weak_ptr(parts_.storages)](size_t chunk) {
        const auto storages = open.lock();
        const StatusOr<Scratch> scratch = Scratch::Borrow();
        if (storages == nullptr || !scratch.ok()) return;
        const uint64_t done = chunk * Scratch::kBytes;
        const MutableBytes bytes =
            scratch->bytes().first(std::min(Scratch::kBytes, range.length - done));
        // The client meets any error when it maps the range.
        storages->source(range.source).file().ReadAt(range.offset + done, bytes).IgnoreError();
      });
}

StatusOr<v1::EvictResponse> Checkpoint::Evict(std::span<const uint32_t> segments) {
  v1::EvictResponse response;
  for (Cache* cache : places_.All()) {
    WEIGHTD_ASSIGN_OR_RETURN(const auto ids, IdsOf(segments, *cache));
    prefetcher_.Skip(*cache, ids);
    EvictSegments(*cache, ids, response);
  }
  return response;
}

StatusOr<std::vector<SegmentId>> Checkpoint::IdsOf(std::span<const uint32_t> segments,
                                                   const Cache& cache) const {
  if (segments.size() > model().segments.size()) {
    return ArgumentError("the request lists more segments than {} has", Quote(label()));
  }
  for (const uint32_t segment : segments) {
    if (segment >= model().segments.size() || model().segments[segment].in_place) {
      return ArgumentError("{} has no segment {} that the daemon loads", Quote(label()), segment);
    }
  }
  return SegmentIds(model(), places_.DomainOf(cache, user()), segments);
}

std::vector<Cache::SourcePtr> Checkpoint::SourcesOf(std::span<const uint32_t> segments,
                                                    std::span<const SegmentId> ids,
                                                    const Cache& cache) const {
  SegmentSource::Facts facts{.label = Quote(label()), .origin = model().origin};
  std::vector<Cache::SourcePtr> sources;
  for (const uint32_t segment : segments) {
    facts.id = ids[sources.size()];
    facts.nbytes = model().segments[segment].nbytes;
    facts.reload_cost = model().reload_costs[segment];
    sources.push_back(LineageOf(facts, parts_, segment, places_, &cache != &places_.host()));
  }
  return sources;
}

}  // namespace weightd
