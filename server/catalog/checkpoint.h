// A model as one user has opened it: the proof that this user may have its bytes, and the
// descriptors from which to load them. Thread-safe.
#pragma once

#include <sys/types.h>

#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "common/formats/storage_reader.h"
#include "server/catalog/model.h"
#include "server/catalog/places.h"
#include "server/catalog/prefetcher.h"
#include "server/catalog/quota.h"

namespace weightd {

struct CatalogEntry;

// The ids of segments in one cache. With no list, of all the model's segments.
std::vector<SegmentId> SegmentIds(const Model& model, uint64_t domain,
                                  std::optional<std::span<const uint32_t>> segments = {});

class Checkpoint {
 public:
  struct Parts {
    std::shared_ptr<const Model> model;
    // Null for tensors that a worker built. `anchors` then keeps them resident.
    std::shared_ptr<const StorageReader> storages;
    std::vector<Lease> anchors;
    bool built = false;  // Its file is a worker's tensors, and no checkpoint.
    uid_t user = 0;
    std::string label;
    std::shared_ptr<CatalogEntry> entry;  // Tells the catalog that the model is in use.
    Ticket ticket;
  };

  Checkpoint(Places& places, Parts parts) : places_(places), parts_(std::move(parts)) {}
  // Withdraws its prefetches.
  ~Checkpoint();

  const Model& model() const { return *parts_.model; }
  uid_t user() const { return parts_.user; }
  const std::string& label() const { return parts_.label; }
  const std::shared_ptr<CatalogEntry>& entry() const { return parts_.entry; }
  // Keeps its files open, and nothing else.
  std::shared_ptr<const void> files() const { return parts_.storages; }

  // Those that the daemon loads, as opposed to those that clients map in place.
  std::vector<uint32_t> LoadedSegments() const;

  StatusOr<std::vector<Lease>> Acquire(std::span<const uint32_t> segments, Cache& cache,
                                       const std::shared_ptr<const Holder>& holder,
                                       KeepWaiting keep_waiting);
  // On the host, without waiting. No leases unless all are resident.
  StatusOr<std::vector<Lease>> AcquireResident(std::span<const uint32_t> segments,
                                               const std::shared_ptr<const Holder>& holder);
  Status Prefetch(std::span<const uint32_t> segments, Cache& cache);
  StatusOr<v1::EvictResponse> Evict(std::span<const uint32_t> segments);

 private:
  void WarmPageCache(const FileRange& range) const;
  // Checks a request's segments.
  StatusOr<std::vector<SegmentId>> IdsOf(std::span<const uint32_t> segments,
                                         const Cache& cache) const;
  std::vector<Cache::SourcePtr> SourcesOf(std::span<const uint32_t> segments,
                                          std::span<const SegmentId> ids, const Cache& cache) const;

  Places& places_;
  const Parts parts_;
  Prefetcher prefetcher_;
};

// Frees what is not held, and adds to `response` what it freed and what it had to keep.
void EvictSegments(Cache& cache, std::span<const SegmentId> ids, v1::EvictResponse& response);

}  // namespace weightd
