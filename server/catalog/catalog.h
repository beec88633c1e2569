// The models that the daemon knows: those that are open, pinned or resident, and the last few
// others, so that an attach parses nothing. Thread-safe.
#pragma once

#include <sys/types.h>

#include <atomic>
#include <condition_variable>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <thread>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "server/catalog/checkpoint.h"
#include "weightd/v1/takeover.pb.h"

namespace weightd {

// Guarded by the catalog's mutex, except where noted.
struct CatalogEntry {
  struct Pin {
    std::vector<Lease> leases;
    bool configured = false;  // By --pin, and so only while that names this version.
  };
  struct User {
    void Remember(const std::string& label);

    std::vector<std::string> labels;  // The latest last.
    // Shared by this user's opens, so that many workers cost the descriptors of one.
    std::weak_ptr<const StorageReader> storages;
    std::map<Cache*, Pin> pins;
  };

  std::string key;                     // Constant.
  std::string id;                      // Constant: a short hash of the key.
  std::timed_mutex building;           // Opens that race share one parse.
  std::string family;                  // The key without its eras. Empty for an inherited model.
  std::shared_ptr<const Model> model;  // Null until it is built. Set under both mutexes.
  std::map<uid_t, User> users;
  Clock::time_point last_opened;
};

class Catalog {
 public:
  Catalog(Places& places, Quotas& quotas);

  // `sources` have been proved readable by `user`, and `files` counts their descriptors.
  StatusOr<std::shared_ptr<Checkpoint>> Open(Sources sources, const v1::OpenRequest& request,
                                             uid_t user, v1::OpenResponse& response,
                                             absl::FunctionRef<bool()> keep_waiting,
                                             Ticket files = {});

  Status Pin(Checkpoint& checkpoint, Cache& cache, KeepWaiting keep_waiting,
             bool configured = false);
  void DropConfiguredPins(CatalogEntry& entry);
  bool HasPins();

  // `model` is a label or an id. A user sees and changes only what it has opened itself, unless it
  // is root or the daemon's own.
  Status Unpin(const std::string& model, uid_t caller);
  StatusOr<v1::EvictResponse> Evict(const std::string& model, uid_t caller);
  v1::ListResidentResponse List(uid_t caller);

  // Every label of every model that some cache has all of.
  std::vector<std::string> WhollyResidentLabels();

  // Pin and Unpin wait meanwhile, so that a takeover loses none that succeeded.
  [[nodiscard]] std::unique_lock<std::mutex> FreezePins() { return std::unique_lock(pinning_); }
  void HandOver(v1::Handover& handover);
  Status Inherit(const v1::Handover& handover);
  // Makes the entry if there is none.
  std::shared_ptr<CatalogEntry> EntryFor(const std::string& key);

 private:
  using EntryPtr = std::shared_ptr<CatalogEntry>;

  // One user's side of one entry.
  struct View {
    EntryPtr entry;
    uid_t user;
    CatalogEntry::User* state;
  };

  static std::shared_ptr<const Holder> PinHolder(const CatalogEntry& entry, uid_t user);
  bool HasOpened(uid_t user, const std::string& key);
  // Forgetting: catalog_sweep.cc.
  void SweepSoon();
  void SweepWhenDue(const std::stop_token& stop);
  std::vector<EntryPtr> TakeUnused() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  bool IsInUse(const EntryPtr& entry) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void DropSuperseded() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  std::vector<View> VisibleTo(uid_t caller) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  StatusOr<std::vector<View>> Match(const std::string& model, uid_t caller)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  Places& places_;
  Quotas& quotas_;
  std::mutex pinning_;  // Taken before `mutex_`.
  Mutex mutex_;
  absl::flat_hash_map<std::string, EntryPtr> entries_ ABSL_GUARDED_BY(mutex_);
  std::atomic<bool> parsed_since_sweep_ = false;
  Mutex sweep_mutex_;  // Taken last, since a checkpoint may close under any other.
  std::condition_variable_any sweep_became_due_;
  bool sweep_due_ ABSL_GUARDED_BY(sweep_mutex_) = false;
  std::jthread sweeper_;
};

}  // namespace weightd
