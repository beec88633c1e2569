#include "server/catalog/quota.h"

namespace weightd {

StatusOr<Ticket> Quota::Take(uid_t user, size_t count) {
  MutexLock lock(mutex_);
  size_t& taken = taken_[user];
  if (taken + count > limit_) {
    return OutOfMemoryError("a user may have at most {} {}; end some first", limit_, what_);
  }
  taken += count;
  total_ += count;
  return Ticket(this, [user, count](Quota* quota) {
    MutexLock lock(quota->mutex_);
    quota->taken_[user] -= count;
    quota->total_ -= count;
  });
}

}  // namespace weightd
