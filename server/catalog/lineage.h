#pragma once

#include <cstdint>

#include "server/catalog/checkpoint.h"

namespace weightd {

// Makes one segment of a checkpoint from its files. For a GPU it takes the host's copy, if there is
// one.
Cache::SourcePtr LineageOf(SegmentSource::Facts facts, const Checkpoint::Parts& parts,
                           uint32_t segment, Places& places, bool for_gpu);

}  // namespace weightd
