// A checkpoint that is open at the daemon. It keeps its files open, so that it can open itself
// again at a restarted daemon. Thread-safe.
#pragma once

#include <memory>
#include <optional>
#include <string>

#include "client/cpp/header.h"
#include "client/transport/connect.h"
#include "common/formats/source.h"
#include "common/ipc/wire.h"
#include "weightd/v1/weightd.pb.h"

namespace weightd {

class RemoteCheckpoint {
 public:
  using Work = absl::FunctionRef<Status(const Handle& checkpoint)>;

  // Opens `sources` in `session`. `request` has all but the handle and the sources.
  static StatusOr<std::unique_ptr<RemoteCheckpoint>> Open(const std::shared_ptr<Session>& session,
                                                          Sources sources, v1::OpenRequest request);

  // Takes a handle that some other call has made an open checkpoint. With no files, it cannot be
  // opened again.
  static StatusOr<std::unique_ptr<RemoteCheckpoint>> Adopt(std::shared_ptr<const Handle> handle,
                                                           const v1::OpenResponse& opened,
                                                           const std::string& label);

  const std::shared_ptr<const Header>& header() const { return header_; }
  const Sources& sources() const { return sources_; }

  // Runs `work`, again if the daemon is restarted meanwhile.
  Status Use(Work work, IfNoDaemon if_no_daemon = IfNoDaemon::kStartOrWait);

  // For files whose stamps miss writes. A daemon that does not own them sees a writer only leave.
  Status CheckNoWriterCame() const;

 private:
  Sources sources_;
  v1::OpenRequest request_;
  std::shared_ptr<const Header> header_;
  std::shared_ptr<const Handle> handle_ ABSL_GUARDED_BY(container_mutex);
};

// Offers the descriptors of `sources` under a new handle.
StatusOr<std::shared_ptr<const Handle>> OfferSources(const std::shared_ptr<Session>& session,
                                                     const Sources& sources);

// Adds which sources have a writer, for a daemon that may not ask. No other thread or process may
// be probing the same descriptors.
void ReportWriters(const Sources& sources, WireSources& described);

}  // namespace weightd
