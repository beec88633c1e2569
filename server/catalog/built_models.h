// Tensors that a worker builds once for all the workers of its user. Thread-safe.
#pragma once

#include <condition_variable>
#include <memory>
#include <string>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "server/catalog/catalog.h"

namespace weightd {

class BuiltModels {
 public:
  // The right to build one key. Others wait until it is destroyed, with or without a result.
  class Claim {
   public:
    Claim(BuiltModels& models, std::string key, Sources sources, v1::Resumption settled)
        : models_(models),
          key_(std::move(key)),
          sources_(std::move(sources)),
          settled_(std::move(settled)) {}
    ~Claim();

    const Sources& sources() const { return sources_; }

    // Fails if a source changed during the build.
    Status Publish(const Checkpoint& built, const v1::OpenResponse& opened) const;

   private:
    BuiltModels& models_;
    const std::string key_;
    const Sources sources_;
    const v1::Resumption settled_;
  };

  // One of the two is set.
  struct Outcome {
    std::shared_ptr<Checkpoint> found;
    std::shared_ptr<Claim> claim;
  };

  explicit BuiltModels(Places& places) : places_(places) {}

  StatusOr<Outcome> FindOrClaim(Sources sources, const v1::ClaimRequest& request, uid_t user,
                                const std::shared_ptr<const Holder>& holder,
                                v1::ClaimResponse& response,
                                absl::FunctionRef<bool()> keep_waiting);

  void HandOver(v1::Handover& handover);
  void Inherit(const v1::Handover& handover, Catalog& catalog);

 private:
  struct Built {
    std::weak_ptr<CatalogEntry> entry;  // The catalog forgets it once nothing of it is resident.
    std::string label;
    v1::OpenResponse opened;
  };

  // Null unless every segment is in `cache` or on the host.
  std::shared_ptr<Checkpoint> Reopen(const Built& built, Cache& cache, uid_t user,
                                     const std::shared_ptr<const Holder>& holder);

  Places& places_;
  Mutex mutex_;
  std::condition_variable_any claim_ended_;
  absl::flat_hash_set<std::string> claimed_ ABSL_GUARDED_BY(mutex_);
  absl::flat_hash_map<std::string, Built> built_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace weightd
