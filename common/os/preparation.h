#pragma once

#include <optional>

#include "absl/functional/function_ref.h"
#include "common/base/status.h"

namespace weightd {

// The work that memory needs before it is first written. Making fresh memory takes as long as
// reading from a fast disk, so a reader does it while it waits for the disk.
class Preparation {
 public:
  Preparation() = default;
  explicit Preparation(absl::FunctionRef<Status()> work) : work_(work) {}
  Preparation(const Preparation&) = delete;
  Preparation& operator=(const Preparation&) = delete;

  bool pending() const { return work_.has_value(); }

  // Only the first call does the work. Every call gives its result.
  Status Finish() {
    if (work_) result_ = (*work_)();
    work_.reset();
    return result_;
  }

 private:
  std::optional<absl::FunctionRef<Status()>> work_;
  Status result_;
};

}  // namespace weightd
