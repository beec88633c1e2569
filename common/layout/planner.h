#pragma once

#include "common/base/status.h"
#include "common/layout/plan.h"
#include "weightd/v1/layout.pb.h"

namespace weightd {

// Applies `layout`, which is not trusted, to a validated manifest. Reads no file.
StatusOr<Plan> MakePlan(Manifest manifest, const v1::Layout& layout);

}  // namespace weightd
