#include "client/cpp/name_table.h"

#include <re2/re2.h>

#include <functional>
#include <utility>

#include "common/base/text.h"

namespace weightd {
namespace {

// A selected name's new name.
using Selector = std::function<std::optional<std::string_view>(std::string_view)>;

StatusOr<Selector> MakeSelector(const Selection& selection) {
  if (selection.prefix.has_value() == selection.regex.has_value()) {
    return ArgumentError("a subset takes either a prefix or a regex");
  }
  if (selection.prefix) {
    return [&selection](std::string_view name) -> std::optional<std::string_view> {
      if (!name.starts_with(*selection.prefix)) return std::nullopt;
      return name.substr(selection.strip ? selection.prefix->size() : 0);
    };
  }
  const auto pattern = std::make_shared<const RE2>(*selection.regex, RE2::Quiet);
  if (!pattern->ok()) {
    return ArgumentError("{} is not an RE2 pattern: {}", Quote(*selection.regex),
                         Printable(pattern->error()));
  }
  if (selection.strip && pattern->NumberOfCapturingGroups() == 0) {
    return ArgumentError("{} has no capture group to serve names by; add one, or turn strip off",
                         Quote(*selection.regex));
  }
  return [pattern, &selection](std::string_view name) -> std::optional<std::string_view> {
    const re2::StringPiece whole(name.data(), name.size());
    re2::StringPiece kept = whole;
    const bool matches =
        selection.strip ? RE2::FullMatch(whole, *pattern, &kept) : RE2::FullMatch(whole, *pattern);
    if (!matches) return std::nullopt;
    return std::string_view(kept.data(), kept.size());
  };
}

// Appends each of `rows` to `selected`, under its new name, or to `rest`.
Status Partition(const std::vector<NameTable::Row>& rows, const Selector& select,
                 std::vector<NameTable::Row>& selected, std::vector<NameTable::Row>& rest) {
  absl::flat_hash_map<std::string_view, std::string_view> origins;
  for (const NameTable::Row& row : rows) {
    const std::optional<std::string_view> name = select(row.name);
    if (!name) {
      rest.push_back(row);
      continue;
    }
    if (name->empty()) return ArgumentError("the subset would leave {} no name", Quote(row.name));
    if (const auto [other, is_new] = origins.emplace(*name, row.name); !is_new) {
      return ArgumentError("the subset would call both {} and {} {}", Quote(other->second),
                           Quote(row.name), Quote(*name));
    }
    selected.push_back({*name, row.index, row.held});
  }
  return OkStatus();
}

}  // namespace

NameTable::NameTable(const Header& header) : unlisted_(header.tensors) {
  for (const UnservedEntry& entry : header.unserved) {
    unserved_.push_back({entry.name, static_cast<uint32_t>(unserved_.size())});
  }
}

std::vector<NameTable::Row>& NameTable::rows() {
  rows_.reserve(unlisted_.size());
  for (const Header::Tensor& tensor : std::exchange(unlisted_, {})) {
    rows_.push_back({tensor.name, static_cast<uint32_t>(rows_.size())});
  }
  return rows_;
}

std::vector<std::string_view> NameTable::names() const {
  std::vector<std::string_view> names;
  names.reserve(unlisted_.size() + rows_.size());
  for (const Header::Tensor& tensor : unlisted_) names.push_back(tensor.name);
  for (const Row& row : rows_) names.push_back(row.name);
  return names;
}

NameTable::Row* NameTable::Find(std::string_view name) {
  if (positions_.empty()) {
    positions_.reserve(rows().size());
    for (uint32_t position = 0; position < rows_.size(); ++position) {
      positions_.emplace(rows_[position].name, position);
    }
  }
  const auto found = positions_.find(name);
  return found == positions_.end() ? nullptr : &rows_[found->second];
}

StatusOr<std::unique_ptr<NameTable>> NameTable::Select(const Selection& selection) {
  WEIGHTD_ASSIGN_OR_RETURN(const Selector select, MakeSelector(selection));
  auto selected = std::make_unique<NameTable>();
  NameTable rest;
  WEIGHTD_RETURN_IF_ERROR(Partition(rows(), select, selected->rows_, rest.rows_));
  WEIGHTD_RETURN_IF_ERROR(Partition(unserved_, select, selected->unserved_, rest.unserved_));
  if (!selection.return_clone) *this = std::move(rest);
  return selected;
}

}  // namespace weightd
