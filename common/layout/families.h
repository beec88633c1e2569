// The built-in fusion families, which are ordinary rules, and the reverse of a rule.
#pragma once

#include <array>
#include <string_view>
#include <vector>

#include "common/base/status.h"
#include "weightd/v1/layout.pb.h"

namespace weightd {

inline constexpr std::array<std::string_view, 4> kFamilyNames = {"patch_embeddings", "qkv",
                                                                 "gate_up", "experts"};

// The rules that a transform runs, in order: its own or its family's, reversed if it says so.
StatusOr<std::vector<v1::Rule>> RulesOf(const v1::Transform& transform);

}  // namespace weightd
