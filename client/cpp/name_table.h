// The names that one container serves, in order, and its own handles on their tensors. Not
// thread-safe.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "client/cpp/header.h"
#include "client/cpp/tensors_container.h"

namespace weightd {

class NameTable {
 public:
  // Names are views of the header's, which outlives the table.
  struct Row {
    std::string_view name;
    uint32_t index = 0;  // In the header's tensors, or its unserved entries.
    std::shared_ptr<const std::shared_ptr<std::byte>> held;  // A LoadedTensors::Hold.
  };

  NameTable() = default;
  explicit NameTable(const Header& header);

  std::vector<std::string_view> names() const;
  std::vector<Row>& rows();
  const std::vector<Row>& unserved() const { return unserved_; }

  // Null for an unknown name.
  Row* Find(std::string_view name);

  // On an error, this table is unchanged.
  StatusOr<std::unique_ptr<NameTable>> Select(const Selection& selection);

 private:
  std::span<const Header::Tensor> unlisted_;  // Until rows are needed, which listing never does.
  std::vector<Row> rows_;
  std::vector<Row> unserved_;
  // Built at the first look-up, which loading everything never makes.
  absl::flat_hash_map<std::string_view, uint32_t> positions_;
};

}  // namespace weightd
