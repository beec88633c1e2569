// The daemon's state, in the order of its dependencies. Every part is thread-safe.
#pragma once

#include "common/os/memory_limit.h"
#include "server/catalog/built_models.h"
#include "server/catalog/named_models.h"
#include "server/sessions/sessions.h"

namespace weightd {

struct Daemon {
  explicit Daemon(const Settings& settings) : places(settings), named(settings, catalog, places) {}

  v1::Stats Stats();

  const uint64_t memory_limit = MemoryLimit();
  Quotas quotas;
  Places places;
  Catalog catalog{places, quotas};
  BuiltModels built{places};
  NamedModels named;
  Sessions sessions{quotas, places.descriptors()};
};

}  // namespace weightd
