#include "common/os/file.h"

#include <fcntl.h>

#include "common/os/payload_reader.h"
#include "common/os/settle.h"
#include "tests/support/status_matchers.h"
#include "tests/support/temp_folder.h"

namespace weightd {
namespace {

namespace fs = std::filesystem;

class OpenFile : public testing::Test {
 protected:
  void SetUp() override { Open("0123456789"); }

  void Open(std::string_view bytes) {
    path_ = folder_.Write("file", bytes);
    ASSERT_OK_AND_ASSIGN(const auto opened, File::Open(path_));
    ASSERT_OK_AND_ASSIGN(const SettledFile settled, Settle(opened, [] { return true; }));
    EXPECT_EQ(settled.writers, Writers::kNone);
    file_ = settled.file;
  }

  TempFolder folder_;
  fs::path path_;
  std::shared_ptr<const File> file_;
};

TEST_F(OpenFile, ARewriteRightAfterSettlingIsNoticed) {
  folder_.Write("file", "9876543210");
  EXPECT_TRUE(FailsWith(file_->CheckUnchanged(), ChangedError, "changed"));
}

TEST_F(OpenFile, AChangeOfModeLooksLikeACopyWithPreservedTimes) {
  fs::permissions(path_, fs::perms::owner_read);
  EXPECT_TRUE(FailsWith(file_->CheckUnchanged(), ChangedError, "changed"));
}

TEST_F(OpenFile, ANewLinkIsHarmlessButHidesNoLaterChange) {
  fs::create_hard_link(path_, folder_.path() / "link");
  ASSERT_OK(file_->CheckUnchanged());
  ASSERT_OK_AND_ASSIGN(const auto linked, file_->Refresh());
  ASSERT_OK(Settle(linked, [] { return true; }));
  const auto modified = fs::last_write_time(path_);
  folder_.Write("file", "9876543210");
  fs::last_write_time(path_, modified);
  EXPECT_TRUE(FailsWith(file_->CheckUnchanged(), ChangedError, "changed"));
}

TEST_F(OpenFile, AShortReadTellsAShrunkFileFromATruncatedOne) {
  EXPECT_TRUE(FailsWith(file_->ReadString(5, 6), CorruptError, "it has 10 bytes, and 11"));
  fs::resize_file(path_, 3);
  EXPECT_TRUE(FailsWith(file_->ReadString(0, 10), ChangedError, "changed"));
}

TEST_F(OpenFile, SettlingStopsWhenNobodyWaits) {
  const UniqueFd writer(::open(path_.c_str(), O_WRONLY));
  EXPECT_TRUE(FailsWith(Settle(file_, [] { return false; }), InterruptedError, "cancelled"));
}

TEST_F(OpenFile, AColdPayloadThatShrankIsAnError) {
  std::string bytes(2 * kMiB, 'x');
  Open(bytes);
  fs::resize_file(path_, kMiB + 5);
  ::fsync(file_->descriptor());
  ::posix_fadvise(file_->descriptor(), 0, 0, POSIX_FADV_DONTNEED);
  const MutableBytes whole = std::as_writable_bytes(std::span(bytes));
  Preparation preparation(OkStatus);
  EXPECT_TRUE(
      FailsWith(PayloadReader(file_).Read(0, {&whole, 1}, preparation), ChangedError, "changed"));
}

TEST_F(OpenFile, PayloadPartsGetTheSameBytesColdAndWarmOnceTheyArePrepared) {
  std::string stored(9 * kMiB + 5, '\0');
  for (size_t at = 0; at < stored.size(); ++at) stored[at] = static_cast<char>(at % 251);
  Open(stored);
  ::fsync(file_->descriptor());
  ::posix_fadvise(file_->descriptor(), 0, 0, POSIX_FADV_DONTNEED);
  for (const bool warm : {false, true}) {
    if (warm) {
      ASSERT_OK(file_->ReadString(0, stored.size()));
    }
    std::string read(stored.size() - 7, '\0');
    MutableBytes rest = std::as_writable_bytes(std::span(read));
    std::vector<MutableBytes> parts;
    for (size_t size = 1; !rest.empty(); ++size) {
      parts.push_back(rest.first(std::min(size, rest.size())));
      rest = rest.subspan(parts.back().size());
    }
    const auto fail = [] { return OutOfMemoryError("no pages"); };
    Preparation failing(fail);
    EXPECT_TRUE(
        FailsWith(PayloadReader(file_).Read(7, parts, failing), OutOfMemoryError, "no pages"));
    EXPECT_EQ(read.find_first_not_of('\0'), std::string::npos) << warm;

    const auto scribble = [&] {
      std::ranges::fill(read, 'x');
      return OkStatus();
    };
    Preparation preparation(scribble);
    ASSERT_OK(PayloadReader(file_).Read(7, parts, preparation));
    EXPECT_FALSE(preparation.pending());
    EXPECT_TRUE(read == stored.substr(7)) << warm;
  }
}

}  // namespace
}  // namespace weightd
