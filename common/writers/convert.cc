#include "common/writers/convert.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "common/base/text.h"
#include "common/formats/read_manifest.h"
#include "common/formats/resolve.h"
#include "common/layout/planner.h"
#include "common/os/folder.h"
#include "common/writers/new_tree.h"
#include "common/writers/plan_writer.h"
#include "common/writers/side_files.h"

namespace weightd {
namespace {

namespace fs = std::filesystem;

// Everything that is known, and checked, before the first write.
struct Job {
  Sources sources;
  Manifest manifest;
  Plan plan;
  std::vector<TensorsToSave> components;
  std::vector<NamedContent> side_files;
  int64_t max_shard_bytes = 0;
};

bool IsPipeline(const Job& job) { return !job.manifest.components.front().empty(); }

StatusOr<Job> Prepare(const fs::path& source, const ConvertOptions& options) {
  Job job{.max_shard_bytes = options.max_shard_bytes};
  WEIGHTD_ASSIGN_OR_RETURN(job.sources, ResolveCheckpoint(source, options.variant));
  WEIGHTD_ASSIGN_OR_RETURN(job.manifest, ReadManifest(job.sources, options.variant));
  const std::string name = Quote(source.native());
  for (const UnservedEntry& entry : job.manifest.unserved) {
    if (!entry.essential) continue;
    return ArgumentError("{}: {} would be lost in safetensors: {}", name, Quote(entry.name),
                         entry.reason);
  }
  if (job.manifest.entries.empty()) {
    return ArgumentError("{} holds no tensor; convert a file of weights", name);
  }
  WEIGHTD_ASSIGN_OR_RETURN(job.plan, MakePlan(job.manifest, options.layout));
  auto components = SplitByComponent(job.plan, job.manifest.components);
  WEIGHTD_RETURN_IF_ERROR(WithContext(components.status(), name));
  job.components = *std::move(components);
  WEIGHTD_ASSIGN_OR_RETURN(job.side_files, FindSideFiles(source, job.sources, job.manifest));
  return job;
}

// Without what describes the old files, and without lists, which hold GGUF's whole vocabulary.
JsonMembers MetadataToCarry(const Metadata& stored) {
  JsonMembers carried;
  for (const auto& [key, value] : stored) {
    if (key == "format" || key == "total_size" || value.starts_with('[')) continue;
    // NaN and Infinity are not JSON, so all but strings and whole numbers become text.
    const bool plain = value.starts_with('"') || std::ranges::all_of(value, absl::ascii_isdigit);
    carried.emplace_back(key, plain ? value : JsonString(value));
  }
  return carried;
}

SaveOptions OptionsFor(const Job& job, size_t component) {
  SaveOptions options{.max_shard_bytes = job.max_shard_bytes,
                      .metadata = MetadataToCarry(job.manifest.component_metadata[component])};
  // These order the axes of a weight differently, and converting changes nothing about that.
  for (const auto& [key, value] : job.manifest.component_metadata[component]) {
    for (const char* framework : {"flax", "mlx", "tf"}) {
      if (key == "format" && value == JsonString(framework)) options.framework = framework;
    }
  }
  // diffusers and transformers each look for their own file name.
  const std::string stem = "diffusion_pytorch_model";
  const std::string start = fs::path(job.manifest.components[component]) / stem;
  const auto is_diffusers = [&](const auto& file) { return file.name.starts_with(start); };
  if (std::ranges::any_of(job.sources, is_diffusers) ||
      std::ranges::any_of(job.manifest.files, is_diffusers)) {
    options.pattern = stem + "{suffix}.safetensors";
  }
  return options;
}

// A variant, an adapter or one shard, converted in its own folder, must not replace the model.
Status CheckNeighboursStay(const Job& job, const fs::path& source, const fs::path& folder,
                           const std::string& variant) {
  std::error_code absent;
  const bool is_folder = fs::is_directory(source, absent);
  if ((is_folder && variant.empty()) || IsPipeline(job)) return OkStatus();
  const fs::path home = is_folder ? source : source.parent_path() / ".";
  if (!fs::equivalent(home, folder, absent)) return OkStatus();
  const ShardNames replaced(OptionsFor(job, 0).pattern);
  WEIGHTD_ASSIGN_OR_RETURN(const std::vector<std::string> names, ListNames(folder));
  for (const std::string& name : names) {
    if (replaced.Matches(name) &&
        std::ranges::find(job.sources, name, &Source::name) == job.sources.end()) {
      return ArgumentError(
          "{} is no part of what is converted, and would be lost; write to another folder",
          Quote((folder / name).native()));
    }
  }
  return OkStatus();
}

StatusOr<NewTree> StageSideFiles(const fs::path& folder, const std::vector<NamedContent>& files,
                                 std::vector<std::string> other_names) {
  for (const NamedContent& file : files) other_names.push_back(file.name);
  WEIGHTD_ASSIGN_OR_RETURN(NewTree tree, NewTree::Begin(folder, other_names));
  for (const auto& [name, content] : files) {
    WEIGHTD_RETURN_IF_ERROR(tree.staging().Write(name, content, nullptr));
  }
  return tree;
}

Status WriteModel(const Job& job, const StorageReader& storages, const fs::path& folder,
                  JobProgress& progress) {
  WEIGHTD_ASSIGN_OR_RETURN(const auto missing, MissingFrom(folder, job.side_files));
  WEIGHTD_ASSIGN_OR_RETURN(const NewTree tree, StageSideFiles(folder, missing, {}));
  WEIGHTD_ASSIGN_OR_RETURN(const auto writer,
                           StagePlannedTensors(job.components.front(), job.plan, storages, folder,
                                               OptionsFor(job, 0), progress));
  WEIGHTD_RETURN_IF_ERROR(tree.Commit());
  return writer->Commit();
}

Status WritePipeline(const Job& job, const StorageReader& storages, const fs::path& folder,
                     JobProgress& progress) {
  const std::vector<std::string>& components = job.manifest.components;
  WEIGHTD_ASSIGN_OR_RETURN(const NewTree tree, StageSideFiles(folder, job.side_files, components));
  for (size_t i = 0; i < components.size(); ++i) {
    const fs::path staged = tree.staging().path() / components[i];
    WEIGHTD_RETURN_IF_ERROR(CreateFolders(staged));
    WEIGHTD_ASSIGN_OR_RETURN(const auto writer,
                             StagePlannedTensors(job.components[i], job.plan, storages, staged,
                                                 OptionsFor(job, i), progress));
    WEIGHTD_RETURN_IF_ERROR(writer->Commit());
  }
  return tree.Commit();
}

}  // namespace

StatusOr<std::vector<UnservedEntry>> Convert(const fs::path& source, const fs::path& folder,
                                             const ConvertOptions& options,
                                             const WriteProgress& progress) {
  WEIGHTD_ASSIGN_OR_RETURN(const Job job, Prepare(source, options));
  WEIGHTD_RETURN_IF_ERROR(CheckNeighboursStay(job, source, folder, options.variant));
  uint64_t total = 0;
  for (const TensorsToSave& component : job.components) total += component.nbytes;
  JobProgress job_progress(progress, total);
  const StorageReader storages(job.sources, job.manifest.storages);
  const auto write = IsPipeline(job) ? WritePipeline : WriteModel;
  WEIGHTD_RETURN_IF_ERROR(write(job, storages, folder, job_progress));
  return job.manifest.unserved;
}

}  // namespace weightd
