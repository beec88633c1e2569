// One version of a checkpoint under one layout: parsed, planned and packed. Immutable, shared by
// everyone who opens it, and free of descriptors.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "common/formats/source.h"
#include "common/layout/segments.h"
#include "common/os/write_watch.h"
#include "server/loader/segment_source.h"
#include "weightd/v1/weightd.pb.h"

namespace weightd {

struct Model {
  std::string format;
  std::string metadata_json;
  std::vector<Storage> storages;
  std::vector<uint64_t> eras;    // Of each source: see write_watch.h.
  std::vector<uint64_t> guards;  // Likewise.
  Plan plan;                     // Only its recipes: the pages have the tensors.
  uint64_t tensor_count = 0;
  std::vector<Segment> segments;
  std::vector<SegmentId> segment_ids;  // In domain 0.
  std::vector<double> reload_costs;
  std::vector<v1::ManifestPage> pages;
  uint64_t manifest_hash = 0;  // Of the pages.
  size_t origin = 0;           // See SegmentSource::Facts.
  bool inherited = false;      // From an earlier daemon, and so without storages and plan.
};

StatusOr<std::shared_ptr<const Model>> BuildModel(const Sources& sources,
                                                  const v1::Resumption& settled,
                                                  const v1::OpenRequest& request,
                                                  const std::string& label, WriteWatch& watch);

}  // namespace weightd
