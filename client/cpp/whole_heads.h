// Keeps a shard from cutting through attention heads. The daemon sees only rows: their number of
// heads is in the model's config, which only the client can read.
#pragma once

#include "client/cpp/loaded_tensors.h"
#include "client/cpp/tensors_container.h"
#include "weightd/v1/layout.pb.h"

namespace weightd {

// `container` serves all of `loaded`, which was opened with `shard`.
Status CheckWholeHeads(const v1::Shard& shard, const LoadedTensors& loaded,
                       const TensorsContainer& container);

}  // namespace weightd
