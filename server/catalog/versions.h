// Pins down which version of each file a request is about.
#pragma once

#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "common/ipc/wire.h"
#include "common/os/write_watch.h"

namespace weightd {

// Waits for each source to settle, moves it to the version that it settled on, and returns those
// versions. `described` is what the client said of the sources, or empty.
StatusOr<v1::Resumption> SettleSources(Sources& sources, const WireSources& described,
                                       WriteWatch& watch, absl::FunctionRef<bool()> keep_waiting);

// A name for each version, equal only for equal bytes.
std::vector<std::string> VersionNames(const v1::Resumption& settled);

// ChangedError unless the sources are still the versions of an earlier Open.
Status CheckSameVersions(const Sources& sources, const v1::Resumption& earlier, WriteWatch& watch);

// Adds `part` to a key so that no two lists of parts give the same key.
void AppendKeyPart(std::string& key, std::string_view part);

}  // namespace weightd
