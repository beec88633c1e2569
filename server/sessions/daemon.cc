#include "server/sessions/daemon.h"

#include <unistd.h>

#include "common/base/version.h"

namespace weightd {

v1::Stats Daemon::Stats() {
  v1::Stats stats;
  stats.set_version(std::string(Version()));
  stats.set_pid(::getpid());
  stats.set_memory_limit_bytes(memory_limit);
  stats.set_descriptor_limit(places.descriptors().limit());
  stats.set_source_bytes_read(places.source_bytes_read());
  for (const auto& session : sessions.All()) {
    stats.set_sessions(stats.sessions() + 1);
    session->ForEachLease([&](auto&&...) { stats.set_leases(stats.leases() + 1); });
  }
  for (const Cache* cache : places.All()) {
    const Cache::Stats counts = cache->stats();
    v1::PlaceStats& place = *stats.add_places();
    place.set_place(cache->options().place);
    place.set_budget_bytes(cache->options().budget);
    place.set_resident_bytes(counts.resident_bytes);
    place.set_loading_bytes(counts.loading_bytes);
    place.set_held_bytes(counts.held_bytes);
    place.set_shared_bytes(counts.shared_bytes);
    place.set_segments(counts.segments);
    place.set_hits(counts.hits);
    place.set_misses(counts.misses);
    place.set_evictions(counts.evictions);
  }
  return stats;
}

}  // namespace weightd
