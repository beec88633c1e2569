#pragma once

#include <cstdint>
#include <memory>
#include <string>

#include "common/base/bytes.h"
#include "common/base/status.h"
#include "common/os/preparation.h"

namespace weightd {

// Names a segment's bytes by where they come from. Cheap to copy, hash and compare.
struct SegmentId {
  std::shared_ptr<const std::string> description;
  size_t hash = 0;  // Of the description.
  // Segments are shared only within a domain.
  uint64_t domain = 0;

  static SegmentId Describe(std::string description) {
    const size_t hash = std::hash<std::string>()(description);
    return {std::make_shared<const std::string>(std::move(description)), hash};
  }

  bool operator==(const SegmentId& other) const {
    return hash == other.hash && domain == other.domain &&
           (description == other.description || *description == *other.description);
  }
  template <typename State>
  friend State AbslHashValue(State state, const SegmentId& id) {
    return State::combine(std::move(state), id.hash, id.domain);
  }
};

// A segment's lineage: all that the cache needs to make it, now or after an eviction. Thread-safe.
class SegmentSource {
 public:
  struct Facts {
    SegmentId id;
    uint64_t nbytes = 0;
    double reload_cost = 1;  // Of a byte, where a plain read of a file is 1.
    std::string label;       // For the log, already quoted.
    size_t origin = 0;       // Equal for the segments of one model, and seldom otherwise.
  };

  explicit SegmentSource(Facts facts) : facts_(std::move(facts)) {}
  virtual ~SegmentSource() = default;

  const Facts& facts() const { return facts_; }

  // Makes any part that starts on a multiple of 256 bytes. Past the end there are zeros.
  virtual Status Read(uint64_t offset, MutableBytes out, Preparation& preparation) const = 0;

  // Like Read, for a few bytes that do not count as a read of the checkpoint.
  virtual Status Sample(uint64_t offset, MutableBytes out) const = 0;

 private:
  const Facts facts_;
};

}  // namespace weightd
