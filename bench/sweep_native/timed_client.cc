// Uses one feature of the C++ libraries once, and prints how many seconds it took.
#include <sys/mman.h>

#include <chrono>
#include <string>
#include <vector>

#include "bench/native/probes.h"
#include "client/cpp/admin.h"
#include "client/cpp/tensors_container.h"
#include "common/base/parallel.h"
#include "common/os/mapping.h"
#include "common/writers/checkpoint_writer.h"
#include "common/writers/convert.h"

namespace weightd {
namespace {

using Clock = std::chrono::steady_clock;
using Seconds = std::chrono::duration<double>;

constexpr std::string_view kUsage =
    "usage: timed_client load|cast|get|list|map CHECKPOINT, save|convert CHECKPOINT FOLDER, or "
    "call";

void Touch(const TensorsContainer::NamedTensors& tensors) {
  for (const auto& [name, tensor] : tensors) TouchPages(tensor.data(), tensor.nbytes());
}

StatusOr<TensorsContainer::NamedTensors> LoadAndTouch(const std::string& path,
                                                      const OpenOptions& options = {}) {
  WEIGHTD_ASSIGN_OR_RETURN(auto checkpoint, TensorsContainer::open(path, options));
  WEIGHTD_ASSIGN_OR_RETURN(auto tensors, checkpoint.load_all());
  Touch(tensors);
  return tensors;
}

StatusOr<Seconds> TimeLoad(const std::string& path, const std::string& dtype) {
  OpenOptions options;
  options.layout.set_dtype(dtype);
  const auto start = Clock::now();
  WEIGHTD_ASSIGN_OR_RETURN(const auto tensors, LoadAndTouch(path, options));
  return Clock::now() - start;
}

StatusOr<Seconds> TimeGet(const std::string& path) {
  const auto start = Clock::now();
  WEIGHTD_ASSIGN_OR_RETURN(auto checkpoint, TensorsContainer::open(path));
  TensorsContainer::NamedTensors tensors;
  for (const std::string& name : checkpoint.names()) {
    WEIGHTD_ASSIGN_OR_RETURN(auto tensor, checkpoint.get(name));
    tensors.emplace_back(name, std::move(tensor));
  }
  Touch(tensors);
  return Clock::now() - start;
}

StatusOr<Seconds> TimeList(const std::string& path) {
  const auto start = Clock::now();
  WEIGHTD_ASSIGN_OR_RETURN(const auto checkpoint, TensorsContainer::open(path));
  const std::vector<std::string> names = checkpoint.names();
  return Clock::now() - start;
}

// The pages under the tensors, with neighbours joined.
std::vector<MutableBytes> PagesOf(const TensorsContainer::NamedTensors& tensors) {
  std::vector<MutableBytes> runs;
  for (const auto& [name, tensor] : tensors) {
    std::byte* begin = tensor.data() - reinterpret_cast<uintptr_t>(tensor.data()) % PageBytes();
    if (!runs.empty() && begin >= runs.back().data() &&
        begin < std::to_address(runs.back().end())) {
      begin = runs.back().data();
      runs.pop_back();
    }
    runs.emplace_back(begin, tensor.data() + tensor.nbytes());
  }
  return runs;
}

// The limit of an attach: any new process must fill its page tables, and then read the pages.
StatusOr<Seconds> TimeMap(const std::string& path) {
  WEIGHTD_ASSIGN_OR_RETURN(auto checkpoint, TensorsContainer::open(path));
  WEIGHTD_ASSIGN_OR_RETURN(const auto tensors, checkpoint.load_all());
  const std::vector<MutableBytes> runs = PagesOf(tensors);
  for (const MutableBytes run : runs) ::madvise(run.data(), run.size(), MADV_DONTNEED);
  const size_t threads = checkpoint.total_bytes() < kGiB ? 1 : ProcessorCount();
  const auto start = Clock::now();
  WEIGHTD_RETURN_IF_ERROR(ParallelFor(runs.size(), threads, [&](size_t index) {
    ::madvise(runs[index].data(), runs[index].size(), MADV_POPULATE_READ);
    return OkStatus();
  }));
  Touch(tensors);
  return Clock::now() - start;
}

StatusOr<Seconds> TimeFirstCall() {
  const auto start = Clock::now();
  WEIGHTD_RETURN_IF_ERROR(GetStats().status());
  return Clock::now() - start;
}

StatusOr<Seconds> TimeSave(const std::string& path, const std::string& folder) {
  WEIGHTD_ASSIGN_OR_RETURN(const auto tensors,
                           LoadAndTouch(path, {.placement = Placement::kMapped}));
  const auto start = Clock::now();
  std::vector<std::string> names;
  std::vector<ShardItem> items;
  for (const auto& [name, tensor] : tensors) {
    names.push_back(name);
    items.push_back({.nbytes = static_cast<int64_t>(tensor.nbytes())});
  }
  WEIGHTD_ASSIGN_OR_RETURN(const auto writer, CheckpointWriter::Begin(folder, names, items, {}));
  for (size_t shard = 0; shard < writer->plan().shards.size(); ++shard) {
    std::vector<TensorInfo> infos;
    std::vector<Content> contents;
    for (const size_t item : writer->plan().shards[shard]) {
      const auto& [name, tensor] = tensors[item];
      infos.push_back({.name = name,
                       .dtype = tensor.dtype(),
                       .shape = tensor.shape(),
                       .nbytes = tensor.nbytes()});
      contents.push_back(ContentOf(Bytes(tensor.data(), tensor.nbytes())));
    }
    WEIGHTD_RETURN_IF_ERROR(writer->WriteShard(shard, infos, DataOf(std::move(contents)), {}));
  }
  WEIGHTD_RETURN_IF_ERROR(writer->Commit());
  return Clock::now() - start;
}

StatusOr<Seconds> TimeConvert(const std::string& path, const std::string& folder) {
  ConvertOptions options;
  options.layout.set_dtype("float16");
  const auto start = Clock::now();
  WEIGHTD_RETURN_IF_ERROR(Convert(path, folder, options, {}).status());
  return Clock::now() - start;
}

StatusOr<Seconds> Time(const std::vector<std::string>& words) {
  if (words == std::vector<std::string>{"call"}) return TimeFirstCall();
  if (words.size() == 2) {
    if (words[0] == "load") return TimeLoad(words[1], "");
    if (words[0] == "cast") return TimeLoad(words[1], "float32");
    if (words[0] == "get") return TimeGet(words[1]);
    if (words[0] == "list") return TimeList(words[1]);
    if (words[0] == "map") return TimeMap(words[1]);
  } else if (words.size() == 3) {
    if (words[0] == "save") return TimeSave(words[1], words[2]);
    if (words[0] == "convert") return TimeConvert(words[1], words[2]);
  }
  return ArgumentError("{}", kUsage);
}

}  // namespace
}  // namespace weightd

int main(int argc, char** argv) {
  const auto seconds = weightd::Time({argv + 1, argv + argc});
  if (!seconds.ok()) {
    fmt::print(stderr, "{}\n", weightd::MessageOf(seconds.status()));
    return 1;
  }
  fmt::print("{}\n", seconds->count());
  return 0;
}
