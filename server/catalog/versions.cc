#include "server/catalog/versions.h"

#include "common/os/settle.h"

namespace weightd {
namespace {

Writers ReportedWriters(const WireSources& described, int index) {
  if (index >= described.size() || !described[index].has_open_for_writing()) {
    return Writers::kUnknown;
  }
  return described[index].open_for_writing() ? Writers::kSome : Writers::kNone;
}

// Where nothing vouches for a file, its name is never used again. Its segments are then found only
// by their content, which compares them with the file.
uint64_t EraOf(const SettledFile& settled, WriteWatch& watch) {
  if (settled.trace == WriteTrace::kStamp && settled.writers != Writers::kSome) return 0;
  if (settled.trace == WriteTrace::kClose && settled.writers == Writers::kNone) {
    if (const auto era = watch.Era(*settled.file)) return *era;
  }
  return UniqueEra();
}

}  // namespace

StatusOr<v1::Resumption> SettleSources(Sources& sources, const WireSources& described,
                                       WriteWatch& watch, absl::FunctionRef<bool()> keep_waiting) {
  v1::Resumption versions;
  for (Source& source : sources) {
    const Writers reported = ReportedWriters(described, versions.versions_size());
    WEIGHTD_ASSIGN_OR_RETURN(const SettledFile settled,
                             Settle(source.file, keep_waiting, reported));
    source.file = settled.file;
    v1::FileVersion& version = *versions.add_versions();
    ToWire(source.file->identity(), version);
    version.set_has_writer(settled.writers == Writers::kSome);
    version.set_era(EraOf(settled, watch));
  }
  return versions;
}

std::vector<std::string> VersionNames(const v1::Resumption& settled) {
  std::vector<std::string> names;
  for (const v1::FileVersion& version : settled.versions()) {
    names.push_back(fmt::format("{:x} {:x} {:x} {:x} {:x} {:x} {:x}", version.device(),
                                version.inode(), version.size(), version.modified_ns(),
                                version.changed_ns(), version.links(), version.era()));
  }
  return names;
}

Status CheckSameVersions(const Sources& sources, const v1::Resumption& earlier, WriteWatch& watch) {
  if (sources.size() != static_cast<size_t>(earlier.versions_size())) {
    return ArgumentError("the request resumes a checkpoint with another number of files");
  }
  for (int index = 0; index < earlier.versions_size(); ++index) {
    const v1::FileVersion& version = earlier.versions(index);
    const File& file = *sources[index].file;
    if (!FromWire(version).SameBytesAs(file.identity()) ||
        watch.WrittenSince(file, version.era()) ||
        watch.RewrittenSince(file, FromWire(version), version.guard()) ||
        (version.has_writer() && WriteTraceOf(file) != WriteTrace::kStamp)) {
      return file.Changed();
    }
  }
  return OkStatus();
}

void AppendKeyPart(std::string& key, std::string_view part) {
  key += fmt::format("{}:{}", part.size(), part);
}

}  // namespace weightd
