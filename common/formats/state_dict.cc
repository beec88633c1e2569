#include "common/formats/state_dict.h"

#include <algorithm>
#include <tuple>

#include "absl/container/flat_hash_set.h"
#include "common/base/text.h"
#include "common/formats/limits.h"
#include "common/formats/torch_tensor.h"
#include "common/formats/validator.h"

namespace weightd {
namespace {

using Kind = PickleValue::Kind;

// For a file that is one tensor, which has no path.
constexpr std::string_view kRootName = "tensor";

// Objects that refer to one another have countless paths to a tensor. After this many, a further
// path to an object is reported in place of each name below it.
constexpr uint8_t kMostHiddenVisits = 8;

// None if there is no such key. It looks at the first `most` keys only.
PickleValue Lookup(PickleValue dict, std::string_view key, size_t most = SIZE_MAX) {
  const size_t count = dict.Is(Kind::kDict) ? std::min(dict.items().size() / 2, most) : 0;
  for (size_t index = 0; index < count; ++index) {
    if (dict[2 * index].text() == key) return dict[2 * index + 1];
  }
  return PickleValue();
}

// As Python's str() gives it. A key with no such text, such as a NumPy integer, is named by its
// position, marked so that it is not taken for another key.
std::string KeyName(PickleValue key, size_t position) {
  switch (key.kind()) {
    case Kind::kText:
    case Kind::kBytes:
      return std::string(key.text());
    case Kind::kNone:
      return "None";
    case Kind::kBool:
      return key.integer() == 1 ? "True" : "False";
    case Kind::kInteger:
      return std::to_string(*key.integer());
    case Kind::kFloat:
      return JsonNumber(key.real());
    case Kind::kGlobal:
      return std::string(key[1].text());
    default:
      return fmt::format("#{}", position);
  }
}

bool IsNumpyArray(PickleValue value) {
  const PickleValue callee = value[0];
  const std::string_view name = callee[1].text();
  return value.Is(Kind::kCall) && callee[0].text().starts_with("numpy.") &&
         (name == "_reconstruct" || name == "_frombuffer");
}

// Why the tensors inside `holder` are not served.
std::string WhyHidden(PickleValue holder) {
  if (!holder.Is(Kind::kCall))
    return "it is an attribute or a key, not an item; save it in the dictionary";
  PickleValue type = holder[0];
  if (type[1].text() == "_reconstructor") type = holder[1][0];
  if (type.Is(Kind::kPersistent)) type = type[0][1];
  const std::string name = Quote(type[1].text().substr(0, 100));
  // A module sets its own few attributes first.
  if (Lookup(holder[2], "_modules", 64).Is(Kind::kDict)) {
    return fmt::format(
        "it is part of a pickled whole model ({}), which only its own code can rebuild; export it "
        "with torch.save(model.state_dict(), path)",
        name);
  }
  return fmt::format(
      "it is inside an object of the class {}, which only its own code can rebuild; save it in a "
      "plain dictionary, such as a state_dict()",
      name);
}

class Flattener {
 public:
  explicit Flattener(const TorchStorages& storages) : storages_(storages) {}

  StatusOr<Contents> Run(PickleValue root) && {
    root_ = root;
    state_dict_ = Lookup(root, "state_dict");
    WEIGHTD_RETURN_IF_ERROR(Visit(root, Place()));
    return std::move(contents_);
  }

 private:
  struct Place {
    uint64_t depth = 0;
    PickleValue holder;     // The outermost thing around it that is no plain container.
    bool essential = true;  // False beside a "state_dict".

    bool hidden() const { return holder.object() != nullptr; }
    Place Inside(PickleValue value) const { return {depth, hidden() ? holder : value, essential}; }
  };
  struct Visits {
    bool now = false;
    bool empty = false;
    bool empty_when_hidden = false;  // NumPy arrays do not count there.
    uint8_t hidden = 0;
  };
  using View = std::tuple<uint32_t, uint64_t, DType, Dims, Dims>;

  // What holds tensors is visited on every path to it, since each gives them other names.
  Status Visit(PickleValue value, Place place) {
    if (value.object() == nullptr || value.Is(Kind::kGlobal)) return OkStatus();
    WEIGHTD_RETURN_IF_ERROR(kDepthLimit.Check(++place.depth));
    Visits& before = visits_[value.object()];
    if (before.now || before.empty || (place.hidden() && before.empty_when_hidden)) {
      return OkStatus();
    }
    if (place.hidden() && before.hidden == kMostHiddenVisits) return Refuse("", place);
    before.now = true;
    if (place.hidden()) ++before.hidden;
    const uint64_t found = found_;
    WEIGHTD_RETURN_IF_ERROR(VisitObject(value, place));
    Visits& after = visits_[value.object()];
    after.now = false;
    (place.hidden() ? after.empty_when_hidden : after.empty) = found_ == found;
    return OkStatus();
  }

  Status VisitObject(PickleValue value, const Place& place) {
    const std::span<const PickleValue> items = value.items();
    WEIGHTD_RETURN_IF_ERROR(kHeaderValuesLimit.Check(steps_ += items.size()));
    if (value.Is(Kind::kSequence)) {
      for (size_t index = 0; index < items.size(); ++index) {
        WEIGHTD_RETURN_IF_ERROR(
            VisitItem(PickleValue(Kind::kInteger, index), index, items[index], place));
      }
      return OkStatus();
    }
    if (value.Is(Kind::kDict)) return VisitDict(value, place);
    if (value.Is(Kind::kPersistent)) {
      if (value[0][0].text() != "storage") return OkStatus();
      return Refuse("it is a bare storage; save a tensor instead", place);
    }
    if (IsNumpyArray(value) && !place.hidden()) {
      // Outside a state dict, one is mostly a generator's state or a statistic.
      WEIGHTD_RETURN_IF_ERROR(Report("it is a NumPy array; save its torch.from_numpy() instead",
                                     place.essential && state_dict_.Is(Kind::kDict)));
    }
    const auto tensor = ReadTorchTensor(value);
    WEIGHTD_RETURN_IF_ERROR(InTensor(tensor.status(), Name()));
    if (*tensor) {
      const bool served = (*tensor)->refusal.empty() && !place.hidden();
      WEIGHTD_RETURN_IF_ERROR(served ? Serve(**tensor) : Refuse((*tensor)->refusal, place));
    }
    const PickleValue holder = *tensor ? value[0] : value;
    for (const PickleValue item : *tensor ? std::span((*tensor)->attributes) : items) {
      WEIGHTD_RETURN_IF_ERROR(Visit(item, place.Inside(holder)));
    }
    return OkStatus();
  }

  Status VisitDict(PickleValue dict, Place place) {
    for (size_t index = 0; index < dict.items().size() / 2; ++index) {
      const PickleValue key = dict[2 * index];
      const PickleValue value = dict[2 * index + 1];
      if (dict.object() == root_.object()) {
        place.essential = !state_dict_.Is(Kind::kDict) || value.object() == state_dict_.object();
        WEIGHTD_RETURN_IF_ERROR(NoteScalar(key, value));
      }
      if (key.Is(Kind::kAttributes)) {
        WEIGHTD_RETURN_IF_ERROR(Visit(value, place.Inside(dict)));
        continue;
      }
      WEIGHTD_RETURN_IF_ERROR(VisitItem(key, index, key, place.Inside(dict)));
      WEIGHTD_RETURN_IF_ERROR(VisitItem(key, index, value, place));
    }
    return OkStatus();
  }

  Status VisitItem(PickleValue key, size_t position, PickleValue value, const Place& place) {
    if (value.object() == nullptr) return OkStatus();
    const size_t length = path_.size();
    path_.append(".").append(KeyName(key, position));
    WEIGHTD_RETURN_IF_ERROR(CountText(path_.size() - length));
    WEIGHTD_RETURN_IF_ERROR(Visit(value, place));
    path_.resize(length);
    return OkStatus();
  }

  Status NoteScalar(PickleValue key, PickleValue value) {
    std::string json;
    if (value.Is(Kind::kText)) json = JsonString(value.text());
    if (value.Is(Kind::kFloat)) json = JsonNumber(value.real());
    if (value.Is(Kind::kInteger)) json = std::to_string(*value.integer());
    if (value.Is(Kind::kBool)) json = value.integer() == 1 ? "true" : "false";
    WEIGHTD_RETURN_IF_ERROR(CountText(key.text().size() + json.size()));
    if (json.empty() || !key.Is(Kind::kText)) return OkStatus();
    Metadata& metadata = contents_.metadata ? *contents_.metadata : contents_.metadata.emplace();
    metadata[std::string(key.text())] = std::move(json);
    return kMetadataKeysLimit.Check(metadata.size());
  }

  Status Serve(const TorchTensor& tensor) {
    const auto found = storages_.find(tensor.storage.key);
    if (found == storages_.end() || found->second.inflated_length.value_or(
                                        found->second.range.length) < tensor.storage.nbytes) {
      return InTensor(Damaged("its storage {} is missing or truncated", Quote(tensor.storage.key)),
                      Name());
    }
    const auto [number, fresh] = numbers_.emplace(&found->second, contents_.storages.size());
    if (fresh) contents_.storages.push_back(found->second);
    const uint32_t index = contents_.entries.size();
    ManifestEntry& entry = contents_.entries.emplace_back(tensor.entry);
    entry.info.name = Name();
    entry.storage = number->second;
    const auto [first, distinct] = views_.emplace(
        View(entry.storage, entry.offset, entry.info.dtype, entry.info.shape, entry.strides),
        index);
    if (!distinct) entry.alias_of = first->second;
    return CountFound(entry.info.name.size());
  }

  Status Refuse(const std::string& reason, const Place& place) {
    return place.hidden() ? Report(WhyHidden(place.holder), place.essential) : Report(reason, true);
  }

  Status Report(std::string reason, bool essential) {
    // An object may have one name twice, as an item and as an attribute.
    if (!reported_.emplace(Name()).second) return CountFound(Name().size());
    const UnservedEntry& entry = contents_.unserved.emplace_back(
        UnservedEntry{std::string(Name()), std::move(reason), essential});
    return CountFound(entry.name.size() + entry.reason.size());
  }

  std::string_view Name() const {
    return path_.empty() ? kRootName : std::string_view(path_).substr(1);
  }
  Status CountText(uint64_t bytes) { return kTextBytesLimit.Check(text_bytes_ += bytes); }
  Status CountFound(uint64_t bytes) {
    WEIGHTD_RETURN_IF_ERROR(kTensorsLimit.Check(++found_));
    return CountText(bytes);
  }

  const TorchStorages& storages_;
  PickleValue root_;
  PickleValue state_dict_;
  Contents contents_;
  std::string path_;  // Each key after a dot.
  absl::flat_hash_map<const PickleObject*, Visits> visits_;
  absl::flat_hash_set<std::string> reported_;
  absl::flat_hash_map<const Storage*, uint32_t> numbers_;
  absl::flat_hash_map<View, uint32_t> views_;
  uint64_t found_ = 0;
  uint64_t steps_ = 0;
  uint64_t text_bytes_ = 0;
};

}  // namespace

StatusOr<Contents> FlattenStateDict(PickleValue root, const TorchStorages& storages) {
  WEIGHTD_ASSIGN_OR_RETURN(Contents contents, Flattener(storages).Run(root));
  if (!contents.entries.empty()) return contents;
  if (!contents.unserved.empty()) {
    const UnservedEntry& first = contents.unserved.front();
    std::string names = Quote(first.name);
    for (size_t index = 1; index < std::min<size_t>(contents.unserved.size(), 8); ++index) {
      names += ", " + Quote(contents.unserved[index].name);
    }
    return CorruptError("none of its {} tensors can be served ({}); of the first, {}",
                        contents.unserved.size(), names, first.reason);
  }
  if (root.Is(Kind::kDict) || root.Is(Kind::kSequence)) return contents;
  return CorruptError(
      "it is a pickled object or whole model with no tensors; export weights with "
      "torch.save(model.state_dict(), path)");
}

}  // namespace weightd
