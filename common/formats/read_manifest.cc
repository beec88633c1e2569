#include "common/formats/read_manifest.h"

#include <algorithm>

#include "common/base/text.h"
#include "common/formats/dduf.h"
#include "common/formats/gguf.h"
#include "common/formats/manifest_builder.h"
#include "common/formats/safetensors.h"
#include "common/formats/signature.h"
#include "common/formats/torch.h"
#include "common/formats/validator.h"

namespace weightd {
namespace {

StatusOr<Contents> ReadContents(const Region& region, Signature signature,
                                const std::vector<ZipEntry>& entries,
                                const std::string& component) {
  if (signature == Signature::kSafetensors) {
    // Bounded, since the limit on text is checked only later.
    constexpr size_t kMostRoom = 32;
    return ReadSafetensors(region, std::min(component.size() + 1, kMostRoom));
  }
  if (signature == Signature::kGguf) return ReadGguf(region);
  return signature == Signature::kZip ? ReadTorchZip(region, entries) : ReadLegacyTorch(region);
}

std::string_view FormatOf(Signature signature) {
  if (signature == Signature::kSafetensors) return "safetensors";
  return signature == Signature::kGguf ? "gguf" : "torch";
}

class CheckpointReader {
 public:
  explicit CheckpointReader(std::string_view variant) : variant_(variant) {}

  StatusOr<Manifest> Read(const Sources& sources) && {
    for (uint32_t index = 0; index < sources.size(); ++index) {
      const Source& source = sources[index];
      const Region region{source.file.get(), {index, 0, source.file->size()}, source.file->name()};
      // An archive is a whole checkpoint, never a part of one.
      const bool alone = sources.size() == 1 && source.component.empty();
      WEIGHTD_RETURN_IF_ERROR(Add(region, source.component, source.role, alone));
    }
    WEIGHTD_ASSIGN_OR_RETURN(Manifest manifest, std::move(builder_).Finish());
    manifest.format = format_;
    manifest.files = std::move(files_);
    WEIGHTD_RETURN_IF_ERROR(ValidateManifest(manifest, sources));
    return manifest;
  }

 private:
  Status Add(const Region& region, const std::string& component, Source::Role role, bool alone) {
    if (role == Source::Role::kIndex) {
      builder_.AddIndex(component, region);
      return OkStatus();
    }
    const auto named = [&](const Status& status) {
      return WithContext(status, Quote(region.name));
    };
    const StatusOr<Signature> signature = ReadSignature(region);
    if (!signature.ok()) return named(signature.status());
    StatusOr<std::vector<ZipEntry>> entries = std::vector<ZipEntry>();
    if (*signature == Signature::kZip) {
      entries = ReadZipDirectory(region);
      if (!entries.ok()) return named(entries.status());
      if (alone && !IsTorchZip(*entries)) return AddDduf(region, *entries);
    }
    if (format_.empty()) format_ = FormatOf(*signature);
    StatusOr<Contents> contents = ReadContents(region, *signature, *entries, component);
    if (!contents.ok()) return named(contents.status());
    return named(builder_.AddWeights(component, region, *std::move(contents)));
  }

  Status AddDduf(const Region& archive, const std::vector<ZipEntry>& entries) {
    format_ = "dduf";
    WEIGHTD_ASSIGN_OR_RETURN(const auto sources, ChooseDdufSources(archive, entries, variant_));
    for (const auto& [file, region] : sources) {
      WEIGHTD_RETURN_IF_ERROR(Add(region, file.component, file.role, /*alone=*/false));
    }
    for (const ZipEntry& entry : entries) files_.push_back({entry.name, entry.storage.range});
    return OkStatus();
  }

  const std::string_view variant_;
  ManifestBuilder builder_;
  std::string_view format_;
  std::vector<ArchivedFile> files_;
};

}  // namespace

StatusOr<Manifest> ReadManifest(const Sources& sources, std::string_view variant) {
  if (sources.empty()) return ArgumentError("a checkpoint needs at least one file");
  StatusOr<Manifest> manifest = CheckpointReader(variant).Read(sources);
  // A change explains any other error.
  for (const Source& source : sources) WEIGHTD_RETURN_IF_ERROR(source.file->CheckUnchanged());
  return manifest;
}

}  // namespace weightd
