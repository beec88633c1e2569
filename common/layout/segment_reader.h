#pragma once

#include <cstdint>

#include "common/formats/storage_reader.h"
#include "common/layout/segments.h"

namespace weightd {

// Makes any part of a segment: `out.size()` bytes from `offset`, with zeros between the tensors
// and after the last. Neighbours in a file come in one read. Fails if a file that it read has
// changed. Thread-safe.
Status ReadSegment(const Segment& segment, const Plan& plan, const StorageReader& storages,
                   uint64_t offset, MutableBytes out, Preparation& preparation);

// The stored bytes behind that part. Over all parts of a segment, they add up exactly.
uint64_t SourceBytes(const Segment& segment, const Plan& plan, uint64_t offset, uint64_t length);

}  // namespace weightd
