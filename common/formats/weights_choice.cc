#include "common/formats/weights_choice.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <set>
#include <vector>

#include "absl/strings/ascii.h"
#include "common/base/text.h"

namespace weightd {
namespace {

// In order of preference.
constexpr std::array<std::string_view, 7> kSuffixes = {".safetensors", ".bin",  ".pt",  ".pth",
                                                       ".ckpt",        ".gguf", ".dduf"};
// What transformers and diffusers look for.
constexpr std::array<std::string_view, 4> kStandardNames = {
    "model.safetensors", "pytorch_model.bin", "diffusion_pytorch_model.safetensors",
    "diffusion_pytorch_model.bin"};
// What trainers save beside the weights, with the same suffixes.
constexpr std::array<std::string_view, 6> kTrainerStems = {
    "optimizer", "random_states", "rng_state", "scaler", "scheduler", "training_args"};

// A file that may hold weights or lead to them.
struct Candidate {
  enum class Kind { kWhole, kIndex, kShard };

  size_t suffix = 0;  // Indexes kSuffixes.
  Kind kind = Kind::kWhole;
  std::string stem;  // With its variant, and without the marks of a shard or an index.
  std::string name;

  auto operator<=>(const Candidate&) const = default;
};

using Candidates = std::vector<Candidate>;

std::optional<Candidate> ParseCandidate(const std::string& name) {
  if (name.starts_with('.')) return std::nullopt;
  Candidate candidate{.name = name};
  std::string bare = name;
  if (const auto shard = ShardName::Parse(name)) {
    bare = shard->before + shard->after;
    // Split GGUF files have no index, and one shard of one needs none.
    if (!name.ends_with(".gguf") && shard->count > 1) candidate.kind = Candidate::Kind::kShard;
  }
  if (const size_t mark = bare.rfind(".index."); IsIndexName(bare) && mark != std::string::npos) {
    candidate.kind = Candidate::Kind::kIndex;
    bare.erase(mark, std::string_view(".index").size());
    bare.resize(bare.rfind('.'));
  }
  for (const std::string_view suffix : kSuffixes) {
    // An index has its variant after the suffix.
    const size_t at = bare.rfind(suffix);
    const std::string rest = at == std::string::npos ? "?" : bare.substr(at + suffix.size());
    if (rest.empty() || (candidate.kind == Candidate::Kind::kIndex && rest.starts_with('.'))) {
      candidate.stem = bare.substr(0, at) + rest;
      return candidate;
    }
    ++candidate.suffix;
  }
  return std::nullopt;
}

template <typename Predicate>
Candidates Where(Candidates candidates, Predicate wanted) {
  std::erase_if(candidates, [&](const Candidate& candidate) { return !wanted(candidate); });
  return candidates;
}

// Keeps only those that are wanted, if there are any.
template <typename Predicate>
void Prefer(Candidates& candidates, Predicate wanted) {
  if (std::ranges::any_of(candidates, wanted)) candidates = Where(std::move(candidates), wanted);
}

// Whether it has a standard name, but for `ending` after the stem.
bool IsStandard(const Candidate& candidate, std::string_view ending) {
  const std::string name = candidate.stem.substr(0, candidate.stem.size() - ending.size())
                               .append(kSuffixes[candidate.suffix]);
  return std::ranges::find(kStandardNames, name) != kStandardNames.end();
}

// ".fp16", or empty.
std::string_view EndingOf(std::string_view stem) {
  return stem.substr(std::min(stem.find('.'), stem.size()));
}

bool IsTrainerState(const Candidate& candidate) {
  return candidate.suffix != 0 && std::ranges::any_of(kTrainerStems, [&](std::string_view stem) {
           return candidate.stem.starts_with(stem);
         });
}

std::string QuoteNames(const Candidates& candidates) {
  constexpr size_t kShown = 8;
  std::string text;
  for (size_t index = 0; index < std::min(candidates.size(), kShown); ++index) {
    text += (index == 0 ? "" : ", ") + Quote(candidates[index].name);
  }
  return candidates.size() > kShown ? text + " and more" : text;
}

bool IsShard(const Candidate& candidate) { return candidate.kind == Candidate::Kind::kShard; }

Status NoIndex(const Candidates& shards) {
  return CorruptError("it is incomplete: it has the shards {} but no index; finish the download",
                      QuoteNames(shards));
}

// With no standard name to go by, there must be just one checkpoint, in whatever forms.
StatusOr<std::string> ChooseTheOnly(Candidates candidates) {
  std::set<std::string> stems;
  for (const Candidate& candidate : candidates) {
    if (!IsShard(candidate)) stems.insert(candidate.stem);
  }
  // Variants of plain weights do not count. A digit after the dot is a version, as in "sd-v1.5".
  Prefer(candidates, [&](const Candidate& it) {
    const size_t dot = it.stem.rfind('.');
    return dot == std::string::npos || absl::ascii_isdigit(it.stem[dot + 1]) ||
           !stems.contains(it.stem.substr(0, dot));
  });
  const Candidates orphans =
      Where(candidates, [&](const Candidate& it) { return !stems.contains(it.stem); });
  if (!orphans.empty()) return NoIndex(orphans);
  std::erase_if(candidates, IsShard);
  Prefer(candidates, [](const Candidate& it) { return it.kind == Candidate::Kind::kIndex; });
  const Candidate& first = candidates.front();
  if (std::ranges::any_of(candidates, [&](const Candidate& it) { return it.stem != first.stem; })) {
    return ArgumentError("it holds several checkpoints: {}; open one of them by its own path",
                         QuoteNames(candidates));
  }
  return first.name;
}

// `candidates` are sorted, and there are some. Their stems all end in `ending`.
StatusOr<std::string> ChooseAmong(Candidates candidates, std::string_view ending) {
  const Candidates standard =
      Where(candidates, [&](const Candidate& it) { return IsStandard(it, ending); });
  if (standard.empty()) return ChooseTheOnly(std::move(candidates));
  const auto complete = std::ranges::find_if_not(standard, IsShard);
  if (complete == standard.end()) return NoIndex(standard);
  return complete->name;
}

}  // namespace

std::optional<ShardName> ShardName::Parse(std::string_view name) {
  constexpr std::string_view kOf = "-of-";
  constexpr size_t kDigits = 5;
  const size_t of = name.rfind(kOf);
  if (of == std::string_view::npos || of <= kDigits || name[of - kDigits - 1] != '-') {
    return std::nullopt;
  }
  ShardName shard{.before = std::string(name.substr(0, of - kDigits - 1))};
  const char* const middle = name.data() + of;
  const char* const last = name.data() + name.size();
  const auto number = std::from_chars(middle - kDigits, middle, shard.number);
  const auto count = std::from_chars(middle + kOf.size(), last, shard.count);
  if (number.ptr != middle || count.ec != std::errc() || shard.count < 1) return std::nullopt;
  shard.after.assign(count.ptr, last);
  return shard;
}

std::string ShardName::Sibling(int sibling) const {
  return fmt::format("{}-{:05}-of-{:05}{}", before, sibling, count, after);
}

bool IsIndexName(std::string_view name) {
  return name.ends_with(".json") && name.find(".index.") != std::string_view::npos;
}

StatusOr<std::optional<WeightsChoice>> ChooseWeights(std::span<const std::string> names,
                                                     std::string_view variant) {
  Candidates all;
  for (const std::string& name : names) {
    if (auto candidate = ParseCandidate(name)) all.push_back(*std::move(candidate));
  }
  std::erase_if(all, IsTrainerState);
  if (all.empty()) return std::nullopt;
  std::sort(all.begin(), all.end());

  const std::string ending = fmt::format(".{}", variant);
  const Candidates standard =
      Where(all, [](const Candidate& it) { return IsStandard(it, EndingOf(it.stem)); });
  // The variant of some other file, such as an adapter, does not stand in for standard weights.
  Candidates chosen = Where(all, [&](const Candidate& it) {
    return it.stem.ends_with(ending) && (standard.empty() || IsStandard(it, ending));
  });
  const bool is_variant = !variant.empty() && !chosen.empty();
  if (!is_variant) {
    if (!standard.empty() &&
        std::ranges::none_of(standard, [](const Candidate& it) { return IsStandard(it, ""); })) {
      return FileNotFoundError("it has no plain weights, only {}; pass variant={}",
                               QuoteNames(standard),
                               Quote(EndingOf(standard.front().stem).substr(1)));
    }
    chosen = std::move(all);
  }
  WEIGHTD_ASSIGN_OR_RETURN(std::string name,
                           ChooseAmong(std::move(chosen), is_variant ? ending : ""));
  return WeightsChoice{std::move(name), is_variant};
}

}  // namespace weightd
