// Brings segments into this process's address space. Each result owns its mapping and its lease.
#pragma once

#include <functional>
#include <memory>
#include <span>
#include <vector>

#include "client/cpp/options.h"
#include "client/cpp/place.h"
#include "client/transport/session.h"
#include "common/os/file.h"
#include "common/tensor/manifest.h"

namespace weightd {

using Memory = std::shared_ptr<std::byte>;

// Leases segments under `leases`.
StatusOr<Handle::Leased> AcquireSegments(const Handle& leases, const Handle& checkpoint,
                                         std::span<const uint32_t> segments, const Place& place,
                                         const ProgressFunction& progress);

struct AttachOptions {
  Place place;
  bool private_copy = false;  // Of GPU memory.
  // Asked as a lease ends: has the client prefetched more of this segment?
  std::function<bool(uint32_t segment)> is_awaited;
};

StatusOr<std::vector<Memory>> AttachSegments(const Handle& checkpoint,
                                             std::span<const uint32_t> segments,
                                             const AttachOptions& options,
                                             const ProgressFunction& progress);

StatusOr<Memory> MapInPlace(const File& file, const FileRange& range);

}  // namespace weightd
