#pragma once

#include "server/catalog/quota.h"

namespace weightd {

// Counts each thread that serves a call, of any service, against the user of its connection.
// ResourceQuota::SetMaxThreads would let one user take the threads of all.
// Call it once, before the server is built.
void CountCallThreads(Quota& threads);

}  // namespace weightd
