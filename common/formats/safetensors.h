#pragma once

#include "common/formats/contents.h"

namespace weightd {

// Each name has spare capacity for a prefix of `name_room` bytes.
StatusOr<Contents> ReadSafetensors(const Region& region, size_t name_room);

}  // namespace weightd
