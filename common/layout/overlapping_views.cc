#include "common/layout/overlapping_views.h"

#include <algorithm>

#include "common/layout/piece.h"

namespace weightd {

std::vector<OverlappingViews> FindOverlappingViews(const Manifest& manifest) {
  std::vector<const ManifestEntry*> order;
  for (const ManifestEntry& entry : manifest.entries) {
    if (entry.info.nbytes > 0) order.push_back(&entry);
  }
  std::ranges::sort(order, {}, [](const ManifestEntry* entry) {
    return std::pair(entry->storage, entry->offset);
  });

  std::vector<OverlappingViews> runs;
  for (size_t next = 0; next < order.size();) {
    const ManifestEntry& first = *order[next];
    OverlappingViews run;
    do {
      ManifestEntry& entry = run.entries.emplace_back(*order[next++]);
      entry.offset -= first.offset;
      const TensorInfo& info = entry.info;
      const uint64_t spanned = entry.strides.empty()
                                   ? info.nbytes
                                   : Span(info.shape, entry.strides) * ElementBytes(info.dtype);
      run.nbytes = std::max(run.nbytes, entry.offset + spanned);
    } while (next < order.size() && order[next]->storage == first.storage &&
             order[next]->offset < first.offset + run.nbytes);
    if (run.entries.size() > 1) runs.push_back(std::move(run));
  }
  return runs;
}

}  // namespace weightd
