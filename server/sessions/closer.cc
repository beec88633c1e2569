#include "server/sessions/closer.h"

namespace weightd {

void Closer::Drop(uid_t user, Owners owners) {
  std::erase(owners, nullptr);
  if (owners.empty()) return;
  MutexLock lock(mutex_);
  std::shared_ptr<ReadPool::Lane>& lane = lanes_[user];
  if (lane == nullptr) lane = std::make_shared<ReadPool::Lane>(Priority::kForeground);
  pool_.Submit(lane, 1, [owners = std::move(owners)](size_t) mutable {
    for (auto& owner : owners) owner.reset();
  });
}

}  // namespace weightd
