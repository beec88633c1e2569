// What the core knows of files and formats, so that Python need not know it again.
#include <nanobind/stl/array.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include "client/python/native/bindings.h"
#include "client/python/support/calls.h"
#include "common/formats/json_files.h"
#include "common/formats/read_manifest.h"
#include "common/formats/resolve.h"
#include "common/layout/families.h"
#include "common/layout/overlapping_views.h"

namespace weightd::python {
namespace {

namespace nb = nanobind;

nb::list ListOverlappingViews(const nb::bytes& path) {
  const Manifest manifest = Call([name = FromBytes(path)]() -> StatusOr<Manifest> {
    WEIGHTD_ASSIGN_OR_RETURN(const Sources sources, ResolveCheckpoint(name, /*variant=*/""));
    return ReadManifest(sources, /*variant=*/"");
  });
  nb::list runs;
  for (const OverlappingViews& run : FindOverlappingViews(manifest)) {
    nb::list views;
    for (const ManifestEntry& entry : run.entries) {
      views.append(nb::make_tuple(entry.info.name, entry.offset, ToTuple(entry.strides)));
    }
    runs.append(nb::make_tuple(run.nbytes, views));
  }
  return runs;
}

std::vector<std::string> ShardsOfIndex(const nb::bytes& path) {
  return Call([name = FromBytes(path)]() -> StatusOr<ShardIndex> {
           WEIGHTD_ASSIGN_OR_RETURN(const auto file, File::Open(name));
           return ReadShardIndex({file.get(), {.length = file->size()}, name});
         })
      .shards;
}

std::optional<FileIdentity> FindIdentity(const nb::bytes& path) {
  std::optional<FileIdentity> found;
  RunWithoutGil([&, name = FromBytes(path)] {
    if (const StatusOr<FileIdentity> identity = IdentityAt(name); identity.ok()) found = *identity;
  });
  return found;
}

}  // namespace

void BindFormats(nb::module_& module) {
  module.attr("config_names") = kModelConfigNames;
  module.attr("fusion_families") = kFamilyNames;
  nb::class_<FileIdentity>(module, "FileIdentity").def("same_bytes_as", &FileIdentity::SameBytesAs);
  module.def("identity_at", FindIdentity);
  module.def("overlapping_views", ListOverlappingViews);
  module.def("shards_of_index", ShardsOfIndex);
  module.def("wanted_files", [](const std::string& folder, std::vector<std::string> names,
                                const std::string& variant) {
    return Check(WantedFiles(folder, std::move(names), variant));
  });
}

}  // namespace weightd::python
