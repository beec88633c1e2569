#include "common/tensor/dtype.h"

namespace weightd {

std::optional<DType> DTypeNamed(std::string_view name) {
  for (const DTypeInfo& info : kDTypes) {
    if (info.name == name || info.array_name == name) return info.dtype;
  }
  return std::nullopt;
}

}  // namespace weightd
