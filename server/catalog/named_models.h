// The models named in the daemon's configuration: the only paths that it ever opens. Those to be
// preloaded or pinned are loaded at the start, and again when their files are replaced.
// Thread-safe.
#pragma once

#include <atomic>
#include <condition_variable>
#include <map>
#include <string>
#include <thread>

#include "server/catalog/catalog.h"

namespace weightd {

class NamedModels {
 public:
  NamedModels(const Settings& settings, Catalog& catalog, Places& places);

  void StartPreloading();

  // Opens the files that are behind the name now.
  StatusOr<Sources> Find(const v1::FindModelRequest& request);

  // Whether every preload has succeeded once.
  bool ready() const { return never_warmed_ == 0; }

 private:
  // Each model has a thread, so that one on a dead mount holds up no other.
  struct Warmer {
    bool stale = false;                // Guarded by the mutex.
    std::vector<FileIdentity> warmed;  // Guarded by the mutex.
    std::weak_ptr<CatalogEntry> pinned;
    std::jthread thread;
  };

  void KeepWarm(const std::string& name, Warmer& warmer, const std::stop_token& stop);
  Status Warm(const std::string& name, Warmer& warmer, const std::stop_token& stop);

  const Settings settings_;
  Catalog& catalog_;
  Places& places_;
  std::atomic<size_t> never_warmed_;
  Mutex mutex_;
  std::condition_variable_any became_stale_;
  std::map<std::string, Warmer> warmers_;  // Its keys are constant.
};

}  // namespace weightd
