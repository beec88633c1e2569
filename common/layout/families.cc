#include "common/layout/families.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <initializer_list>
#include <string>

namespace weightd {
namespace {

using Rules = std::vector<v1::Rule>;

v1::Rule MakeRule(const std::string& source, const std::string& target) {
  v1::Rule rule;
  rule.add_sources(source);
  rule.add_targets(target);
  return rule;
}

// One rule for the modules' weights, and one for their biases.
Rules ConcatenateModules(std::initializer_list<const char*> modules, const char* fused,
                         int weight_dim, const google::protobuf::RepeatedField<int64_t>& sizes) {
  Rules rules;
  for (const bool bias : {false, true}) {
    const char* const leaf = bias ? "bias" : "weight";
    v1::Rule& rule = rules.emplace_back();
    for (const char* module : modules) rule.add_sources(fmt::format("...{}.{}", module, leaf));
    rule.add_targets(fmt::format("...{}.{}", fused, leaf));
    rule.mutable_concatenate()->set_dim(bias ? -1 : weight_dim);
    *rule.mutable_concatenate()->mutable_sizes() = sizes;
    rule.set_optional(bias);
  }
  return rules;
}

Rules PatchEmbeddings(const google::protobuf::RepeatedField<int64_t>& filter) {
  v1::Rule weight = MakeRule("...proj.weight", "...linear_proj.weight");
  weight.set_rank(5);
  v1::Rule::Reshape& reshape = *weight.mutable_reshape();
  reshape.add_shape(0);
  reshape.add_shape(-1);
  if (!filter.empty()) {
    reshape.add_source_shape(0);
    reshape.mutable_source_shape()->MergeFrom(filter);
  }
  v1::Rule bias = MakeRule("...proj.bias", "...linear_proj.bias");
  bias.mutable_rename();
  bias.set_beside("...linear_proj.weight");
  bias.set_optional(true);
  return {weight, bias};
}

StatusOr<Rules> FamilyRules(const v1::Transform& transform) {
  const std::string& name = transform.name();
  auto sizes = transform.sizes();
  if (name == "patch_embeddings") return PatchEmbeddings(transform.shape());
  if (name == "qkv")
    return ConcatenateModules({"q_proj", "k_proj", "v_proj"}, "qkv_proj", 0, sizes);
  if (name == "gate_up") {
    if (sizes.empty()) sizes.Resize(2, 1);
    // Counted from the end, the rows are the same dimension before and after experts are stacked.
    return ConcatenateModules({"gate_proj", "up_proj"}, "gate_up_proj", -2, sizes);
  }
  if (name == "experts") {
    v1::Rule rule = MakeRule("...experts.#.*", "...experts.*");
    rule.mutable_stack();
    return Rules{rule};
  }
  return ArgumentError("there is no such fusion family; the built-in ones are {}",
                       fmt::join(kFamilyNames, ", "));
}

StatusOr<v1::Rule> Reverse(const v1::Rule& rule) {
  v1::Rule reverse = rule;
  if (!rule.targets().empty()) reverse.mutable_sources()->Swap(reverse.mutable_targets());
  uint32_t rank = rule.rank();
  switch (rule.operation_case()) {
    case v1::Rule::kReshape:
      if (rule.reshape().source_shape().empty()) {
        return ArgumentError(
            "the reverse needs the shape before the reshape; give a family `shape`, or a rule "
            "`source_shape`");
      }
      *reverse.mutable_reshape()->mutable_shape() = rule.reshape().source_shape();
      *reverse.mutable_reshape()->mutable_source_shape() = rule.reshape().shape();
      rank = rule.reshape().shape_size();
      break;
    case v1::Rule::kConcatenate:
      if (rule.concatenate().sizes().empty()) {
        return ArgumentError(
            "the reverse needs `sizes`, the proportions of the parts; for qkv, these are the "
            "numbers of query, key and value heads");
      }
      *reverse.mutable_split() = rule.concatenate();
      break;
    case v1::Rule::kSplit:
      *reverse.mutable_concatenate() = rule.split();
      break;
    case v1::Rule::kStack:
      *reverse.mutable_unstack() = rule.stack();
      ++rank;
      break;
    case v1::Rule::kUnstack:
      *reverse.mutable_stack() = rule.unstack();
      --rank;
      break;
    default:
      break;
  }
  if (rule.rank() != 0) reverse.set_rank(rank);
  return reverse;
}

}  // namespace

StatusOr<std::vector<v1::Rule>> RulesOf(const v1::Transform& transform) {
  Rules rules(transform.rules().begin(), transform.rules().end());
  const std::string family = rules.empty() ? transform.name() : "";
  if (rules.empty()) {
    WEIGHTD_ASSIGN_OR_RETURN(rules, FamilyRules(transform));
  }
  if (!transform.sizes().empty() && family != "qkv" && family != "gate_up") {
    return ArgumentError("only qkv and gate_up take `sizes`");
  }
  if (!transform.shape().empty() && family != "patch_embeddings") {
    return ArgumentError("only patch_embeddings takes `shape`");
  }
  if (!transform.reverse()) return rules;
  std::ranges::reverse(rules);
  for (v1::Rule& rule : rules) {
    WEIGHTD_ASSIGN_OR_RETURN(rule, Reverse(rule));
  }
  return rules;
}

}  // namespace weightd
