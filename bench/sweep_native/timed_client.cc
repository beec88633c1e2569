// Uses one feature of the C++ libraries once, and prints how many seconds it took.
#include <poll.h>
#include <sys/mman.h>
#include <sys/socket.h>

#include <array>
#include <chrono>
#include <cstdio>
#include <fstream>
#include <string>
#include <vector>

#include "absl/strings/match.h"
#include "bench/native/probes.h"
#include "client/cpp/tensors_container.h"
#include "client/transport/connect.h"
#include "common/base/parallel.h"
#include "common/formats/read_manifest.h"
#include "common/formats/resolve.h"
#include "common/ipc/packet.h"
#include "common/os/poll.h"
#include "common/writers/checkpoint_writer.h"
#include "common/writers/convert.h"
#include "weightd/v1/weightd.pb.h"

namespace weightd {
namespace {

using Clock = std::chrono::steady_clock;
using Seconds = std::chrono::duration<double>;

constexpr std::string_view kUsage =
    "usage: timed_client load|cast|get|list CHECKPOINT, save|convert CHECKPOINT FOLDER, or for a "
    "limit parse|map|ask-and-map|empty-open|empty-attach|empty-load CHECKPOINT";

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

std::vector<MutableBytes> MappedSegments() {
  std::vector<MutableBytes> segments;
  std::ifstream maps("/proc/self/maps");
  for (std::string line; std::getline(maps, line);) {
    void* begin = nullptr;
    void* end = nullptr;
    if (absl::StrContains(line, "/memfd:weightd") &&
        std::sscanf(line.c_str(), "%p-%p", &begin, &end) == 2) {
      segments.emplace_back(static_cast<std::byte*>(begin), static_cast<std::byte*>(end));
    }
  }
  return segments;
}

struct Unpopulated {
  TensorsContainer::NamedTensors tensors;
  std::vector<MutableBytes> segments;
  uint64_t nbytes = 0;
};

StatusOr<Unpopulated> AttachUnpopulated(const std::string& path) {
  WEIGHTD_ASSIGN_OR_RETURN(auto checkpoint, TensorsContainer::open(path));
  WEIGHTD_ASSIGN_OR_RETURN(auto tensors, checkpoint.load_all());
  std::vector<MutableBytes> segments = MappedSegments();
  for (const MutableBytes segment : segments)
    ::madvise(segment.data(), segment.size(), MADV_DONTNEED);
  return Unpopulated{std::move(tensors), std::move(segments), checkpoint.total_bytes()};
}

// The limit of an attach: any new process must fill its page tables, and then read the pages.
StatusOr<Seconds> TimeMap(const std::string& path) {
  WEIGHTD_ASSIGN_OR_RETURN(const Unpopulated attached, AttachUnpopulated(path));
  const std::vector<MutableBytes>& segments = attached.segments;
  const size_t threads = attached.nbytes < kGiB ? 1 : ProcessorCount();
  const auto start = Clock::now();
  WEIGHTD_RETURN_IF_ERROR(ParallelFor(segments.size(), threads, [&](size_t index) {
    ::madvise(segments[index].data(), segments[index].size(), MADV_POPULATE_READ);
    return OkStatus();
  }));
  Touch(attached.tensors);
  return Clock::now() - start;
}

// The least that a loop of gets costs if it leases only what it is asked for. For each segment,
// another process hands over a descriptor, and one thread fills the page tables.
StatusOr<Seconds> TimeAskAndMap(const std::string& path) {
  std::array<int, 2> ends{};
  if (::socketpair(AF_UNIX, SOCK_SEQPACKET, 0, ends.data()) != 0)
    return ErrnoError(errno, "socketpair");
  UniqueFd asking(ends[0]);
  const UniqueFd answering(ends[1]);
  const auto receive = [](const UniqueFd& socket, std::chrono::milliseconds sleep) {
    Packet packet;
    while (Poll(socket.get(), POLLIN, sleep) <= 0) continue;
    return ReceivePacket(socket.get(), packet) == Transfer::kDone;
  };
  if (::fork() == 0) {
    asking = {};
    const int descriptor = STDIN_FILENO;
    while (receive(answering, std::chrono::minutes(1)))
      SendPacket(answering.get(), "!", {&descriptor, 1}).IgnoreError();
    ::_exit(0);
  }
  WEIGHTD_ASSIGN_OR_RETURN(const Unpopulated attached, AttachUnpopulated(path));
  const auto start = Clock::now();
  for (const MutableBytes segment : attached.segments) {
    WEIGHTD_RETURN_IF_ERROR(SendPacket(asking.get(), "?", {}).status());
    if (!receive(asking, {})) return SystemError("the other process did not answer");
    ::madvise(segment.data(), segment.size(), MADV_POPULATE_READ);
  }
  Touch(attached.tensors);
  return Clock::now() - start;
}

// The exchanges that the wire contract asks for, with no work behind them: Hello and Offer, a gRPC
// call for each of Open and Acquire, and a packet for the descriptors.
StatusOr<Seconds> TimeExchanges(const std::string& path, int calls, bool fetch) {
  const auto start = Clock::now();
  WEIGHTD_ASSIGN_OR_RETURN(const auto file, File::Open(path));
  Seconds taken{};
  WEIGHTD_RETURN_IF_ERROR(WithSession([&](const std::shared_ptr<Session>& session) -> Status {
    const Handle handle(session);
    WEIGHTD_RETURN_IF_ERROR(handle.Offer(std::array{file->descriptor()}));
    v1::ReleaseRequest nothing;
    nothing.set_handle(UINT64_MAX);
    v1::Empty response;
    for (int call = 0; call < calls; ++call) {
      WEIGHTD_RETURN_IF_ERROR(session->Call("Release", nothing, response));
    }
    if (fetch) WEIGHTD_RETURN_IF_ERROR(session->Greet());
    taken = Clock::now() - start;
    return OkStatus();
  }));
  return taken;
}

// In this process, with no daemon and no plan.
StatusOr<Seconds> TimeParse(const std::string& path) {
  WEIGHTD_ASSIGN_OR_RETURN(const Sources sources, ResolveCheckpoint(path, ""));
  const auto start = Clock::now();
  WEIGHTD_ASSIGN_OR_RETURN(const Manifest manifest, ReadManifest(sources, ""));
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
  if (words.size() == 2) {
    if (words[0] == "load") return TimeLoad(words[1], "");
    if (words[0] == "cast") return TimeLoad(words[1], "float32");
    if (words[0] == "get") return TimeGet(words[1]);
    if (words[0] == "list") return TimeList(words[1]);
    if (words[0] == "empty-open") return TimeExchanges(words[1], 1, false);
    if (words[0] == "empty-attach") return TimeExchanges(words[1], 1, true);
    if (words[0] == "empty-load") return TimeExchanges(words[1], 2, true);
    if (words[0] == "parse") return TimeParse(words[1]);
    if (words[0] == "map") return TimeMap(words[1]);
    if (words[0] == "ask-and-map") return TimeAskAndMap(words[1]);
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
