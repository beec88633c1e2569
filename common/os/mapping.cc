#include "common/os/mapping.h"

#include <sys/mman.h>

#include <boost/interprocess/mapped_region.hpp>
#include <cerrno>

#include "absl/cleanup/cleanup.h"
#include "common/base/text.h"

namespace weightd {
namespace {

namespace bip = boost::interprocess;

// Lets Boost.Interprocess map a descriptor that it did not open.
struct MappableDescriptor {
  int fd;
  bip::mapping_handle_t get_mapping_handle() const { return {fd, false}; }
};

}  // namespace

uint64_t PageBytes() { return bip::mapped_region::get_page_size(); }

std::byte* ReserveAddresses(uint64_t length, uint64_t phase) {
  void* const start = ::mmap(nullptr, length + kHugePageBytes, PROT_NONE,
                             MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (start == MAP_FAILED) return nullptr;
  const uint64_t before = (phase - reinterpret_cast<uintptr_t>(start)) % kHugePageBytes;
  std::byte* const aligned = static_cast<std::byte*>(start) + before;
  if (before != 0) ::munmap(start, before);
  ::munmap(aligned + length, kHugePageBytes - before);
  return aligned;
}

StatusOr<Mapping> Mapping::Create(int fd, uint64_t offset, uint64_t length, Access access) {
  const uint64_t lead = offset % PageBytes();
  const uint64_t whole_pages = AlignUp(lead + length, PageBytes());
  std::byte* const address = ReserveAddresses(whole_pages, (offset - lead) % kHugePageBytes);
  if (address == nullptr) return ErrnoError(errno, "mapping " + FormatBytes(length));
  StatusOr<Mapping> mapping = CreateAt(address + lead, fd, offset, length, access);
  if (!mapping.ok()) ::munmap(address, whole_pages);
  return mapping;
}

StatusOr<std::vector<Mapping>> Mapping::CreateEach(std::span<const UniqueFd> files,
                                                   std::span<const uint64_t> lengths,
                                                   Access access) {
  uint64_t left = 0;
  for (const uint64_t length : lengths) left += AlignUp(length, kHugePageBytes);
  std::byte* next = ReserveAddresses(left, 0);
  if (next == nullptr) return ErrnoError(errno, "mapping " + FormatBytes(left));
  const absl::Cleanup give_back = [&] {
    if (left != 0) ::munmap(next, left);
  };
  std::vector<Mapping> mappings;
  for (size_t i = 0; i < files.size(); ++i) {
    WEIGHTD_ASSIGN_OR_RETURN(Mapping mapping,
                             CreateAt(next, files[i].get(), 0, lengths[i], access));
    mappings.push_back(std::move(mapping));
    const uint64_t used = AlignUp(lengths[i], PageBytes());
    const uint64_t reserved = AlignUp(used, kHugePageBytes);
    if (used != reserved) ::munmap(next + used, reserved - used);
    next += reserved;
    left -= reserved;
  }
  return mappings;
}

StatusOr<Mapping> Mapping::CreateAt(std::byte* address, int fd, uint64_t offset, uint64_t length,
                                    Access access) {
  const bip::mode_t mode = access == Access::kShared     ? bip::read_write
                           : access == Access::kReadOnly ? bip::read_private
                                                         : bip::copy_on_write;
  try {
    return Mapping(std::make_unique<bip::mapped_region>(
        MappableDescriptor{fd}, mode, offset, length, address, MAP_FIXED | MAP_NORESERVE));
  } catch (const bip::interprocess_exception& error) {
    return ErrnoError(error.get_native_error(), "mapping " + FormatBytes(length));
  }
}

Mapping::Mapping(std::unique_ptr<bip::mapped_region> region) : region_(std::move(region)) {}
Mapping::Mapping(Mapping&&) noexcept = default;
Mapping& Mapping::operator=(Mapping&&) noexcept = default;
Mapping::~Mapping() = default;

MutableBytes Mapping::bytes() const {
  return {static_cast<std::byte*>(region_->get_address()), region_->get_size()};
}

void Mapping::Advise(int advice) const {
  const uint64_t lead = reinterpret_cast<uintptr_t>(bytes().data()) % PageBytes();
  ::madvise(bytes().data() - lead, lead + bytes().size(), advice);
}

}  // namespace weightd
