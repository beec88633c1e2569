#include "common/formats/unpickler.h"

#include <array>
#include <charconv>

#include "common/formats/limits.h"

namespace weightd {
namespace {

using Kind = PickleValue::Kind;

// Named as in Python's pickletools.
enum Opcode : uint8_t {
  kMark = '(',
  kEmptyTuple = ')',
  kStop = '.',
  kPop = '0',
  kPopMark = '1',
  kDup = '2',
  kBinBytes = 'B',
  kShortBinBytes = 'C',
  kBinFloat = 'G',
  kInt = 'I',
  kBinInt = 'J',
  kBinInt1 = 'K',
  kLong = 'L',
  kBinInt2 = 'M',
  kNone = 'N',
  kBinPersId = 'Q',
  kReduce = 'R',
  kBinString = 'T',
  kShortBinString = 'U',
  kBinUnicode = 'X',
  kEmptyList = ']',
  kAppend = 'a',
  kBuild = 'b',
  kGlobal = 'c',
  kDict = 'd',
  kAppends = 'e',
  kBinGet = 'h',
  kLongBinGet = 'j',
  kList = 'l',
  kObj = 'o',
  kBinPut = 'q',
  kLongBinPut = 'r',
  kSetItem = 's',
  kTuple = 't',
  kSetItems = 'u',
  kEmptyDict = '}',
  kProto = 0x80,
  kNewObj,
  kExt1,
  kExt2,
  kExt4,
  kTuple1,
  kTuple2,
  kTuple3,
  kNewTrue,
  kNewFalse,
  kLong1,
  kLong4,
  kShortBinUnicode,
  kBinUnicode8,
  kBinBytes8,
  kEmptySet,
  kAddItems,
  kFrozenSet,
  kNewObjEx,
  kStackGlobal,
  kMemoize,
  kFrame,
  kByteArray8,
  kNextBuffer,
  kReadOnlyBuffer,
};

PickleValue Integer(int64_t number) { return PickleValue(Kind::kInteger, number); }

PickleValue DecimalInteger(std::string_view digits) {
  if (digits == "00" || digits == "01") return PickleValue(Kind::kBool, digits == "01" ? 1 : 0);
  int64_t number = 0;
  const auto parsed = std::from_chars(digits.begin(), digits.end(), number);
  return parsed.ec == std::errc() ? Integer(number) : PickleValue(Kind::kOpaque);
}

// Little-endian two's complement.
PickleValue BinaryInteger(std::string_view bytes) {
  int64_t number = !bytes.empty() && (bytes.back() & 0x80) != 0 ? -1 : 0;
  if (bytes.size() > sizeof number) return PickleValue(Kind::kOpaque);
  bytes.copy(reinterpret_cast<char*>(&number), bytes.size());
  return Integer(number);
}

}  // namespace

StatusOr<PickleValue> Unpickler::Load() {
  stack_.clear();
  marks_.clear();
  memo_.clear();
  for (auto opcode = cursor_.Read<uint8_t>(); cursor_.ok() && opcode != kStop;
       opcode = cursor_.Read<uint8_t>()) {
    if (!RunStack(opcode) && !RunScalar(opcode) && !RunContainer(opcode) && !RunObject(opcode)) {
      Fail(fmt::format("has the opcode {:#04x}, which protocols 1 to 5 do not write", opcode));
    }
  }
  const PickleValue result = Pop();
  WEIGHTD_RETURN_IF_ERROR(cursor_.status());
  return result;
}

bool Unpickler::RunScalar(uint8_t opcode) {
  PickleValue value;
  switch (opcode) {
    case kNone:
      break;
    case kNewTrue:
    case kNewFalse:
      value = PickleValue(Kind::kBool, opcode == kNewTrue ? 1 : 0);
      break;
    case kInt:
    case kLong:
      value = DecimalInteger(cursor_.Line());
      break;
    case kBinInt:
      value = Integer(cursor_.Read<int32_t>());
      break;
    case kBinInt1:
      value = Integer(cursor_.Read<uint8_t>());
      break;
    case kBinInt2:
      value = Integer(cursor_.Read<uint16_t>());
      break;
    case kLong1:
      value = BinaryInteger(cursor_.Sized<uint8_t>());
      break;
    case kLong4:
      value = BinaryInteger(cursor_.Sized<uint32_t>());
      break;
    case kBinFloat:
      value = PickleValue(Kind::kFloat, __builtin_bswap64(cursor_.Read<uint64_t>()));
      break;
    case kShortBinString:
    case kShortBinUnicode:
      value = {Kind::kText, cursor_.Sized<uint8_t>()};
      break;
    case kBinString:
    case kBinUnicode:
      value = {Kind::kText, cursor_.Sized<uint32_t>()};
      break;
    case kBinUnicode8:
      value = {Kind::kText, cursor_.Sized<uint64_t>()};
      break;
    case kShortBinBytes:
      value = {Kind::kBytes, cursor_.Sized<uint8_t>()};
      break;
    case kBinBytes:
      value = {Kind::kBytes, cursor_.Sized<uint32_t>()};
      break;
    case kBinBytes8:
    case kByteArray8:
      value = {Kind::kBytes, cursor_.Sized<uint64_t>()};
      break;
    case kExt1:
    case kExt2:
    case kExt4:
      cursor_.Take(1U << (opcode - kExt1));
      [[fallthrough]];
    case kNextBuffer:
      value = PickleValue(Kind::kOpaque);
      break;
    default:
      return false;
  }
  Push(value);
  return true;
}

bool Unpickler::RunContainer(uint8_t opcode) {
  switch (opcode) {
    case kEmptyTuple:
    case kEmptyList:
    case kEmptySet:
      Collect(Kind::kSequence, 0);
      break;
    case kTuple1:
    case kTuple2:
    case kTuple3:
      Collect(Kind::kSequence, opcode - kTuple1 + 1);
      break;
    case kTuple:
    case kList:
    case kFrozenSet:
      Collect(Kind::kSequence, PopMark());
      break;
    case kEmptyDict:
      Collect(Kind::kDict, 0);
      break;
    case kDict:
      Collect(Kind::kDict, PopMark());
      break;
    case kAppend:
      AddToTarget(Kind::kSequence, 1);
      break;
    case kAppends:
    case kAddItems:
      AddToTarget(Kind::kSequence, PopMark());
      break;
    case kSetItem:
      AddToTarget(Kind::kDict, 2);
      break;
    case kSetItems:
      AddToTarget(Kind::kDict, PopMark());
      break;
    default:
      return false;
  }
  return true;
}

bool Unpickler::RunObject(uint8_t opcode) {
  switch (opcode) {
    case kGlobal:
      Push({Kind::kText, cursor_.Line()});
      Push({Kind::kText, cursor_.Line()});
      [[fallthrough]];
    case kStackGlobal:
      Collect(Kind::kGlobal, 2);
      break;
    case kObj:
      Collect(Kind::kSequence, PopMark() - 1);
      [[fallthrough]];
    case kReduce:
    case kNewObj:
      Call();
      break;
    case kNewObjEx:
      Collect(Kind::kCall, 3);
      break;
    case kBuild:
      Build();
      break;
    case kBinPersId:
      persistent_ids_.push_back(Top());
      Collect(Kind::kPersistent, 1);
      break;
    default:
      return false;
  }
  return true;
}

bool Unpickler::RunStack(uint8_t opcode) {
  switch (opcode) {
    case kProto:
      cursor_.Take(1);
      break;
    case kFrame:
      cursor_.Take(sizeof(uint64_t));
      break;
    case kReadOnlyBuffer:
      break;
    case kMark:
      marks_.push_back(stack_.size());
      cursor_.Update(kDepthLimit.Check(marks_.size()));
      break;
    case kPop:
      Pop();
      break;
    case kPopMark:
      stack_.resize(stack_.size() - PopMark());
      break;
    case kDup:
      Push(Top());
      break;
    case kBinPut:
      Remember(cursor_.Read<uint8_t>());
      break;
    case kLongBinPut:
      Remember(cursor_.Read<uint32_t>());
      break;
    case kMemoize:
      Remember(memo_.size());
      break;
    case kBinGet:
      Recall(cursor_.Read<uint8_t>());
      break;
    case kLongBinGet:
      Recall(cursor_.Read<uint32_t>());
      break;
    default:
      return false;
  }
  return true;
}

void Unpickler::Fail(std::string_view fault) {
  cursor_.Update(Damaged("its pickle {} at byte {}", fault, cursor_.position()));
}

void Unpickler::Push(PickleValue value) {
  stack_.push_back(value);
  cursor_.Update(kPickleStackLimit.Check(stack_.size()));
}

bool Unpickler::Holds(size_t count) {
  if (count <= stack_.size() - (marks_.empty() ? 0 : marks_.back())) return true;
  Fail("takes from an empty stack");
  return false;
}

PickleValue Unpickler::Top() { return Holds(1) ? stack_.back() : PickleValue(); }

PickleValue Unpickler::Pop() {
  if (!Holds(1)) return PickleValue();
  const PickleValue top = stack_.back();
  stack_.pop_back();
  return top;
}

size_t Unpickler::PopMark() {
  if (marks_.empty()) {
    Fail("lacks a mark");
    return 0;
  }
  const size_t count = stack_.size() - marks_.back();
  marks_.pop_back();
  return count;
}

PickleValue Unpickler::Make(Kind kind, std::span<const PickleValue> items) {
  const PickleValue value(kind, objects_.emplace_back());
  cursor_.Update(kPickleObjectsLimit.Check(objects_.size()));
  Extend(value, items);
  return value;
}

void Unpickler::Extend(PickleValue target, std::span<const PickleValue> items) {
  if (target.Is(Kind::kDict) && items.size() % 2 != 0) return Fail("has a key with no value");
  cursor_.Update(kHeaderValuesLimit.Check(item_count_ += items.size()));
  std::vector<PickleValue>& all = target.object()->items;
  if (cursor_.ok()) all.insert(all.end(), items.begin(), items.end());
}

// Replaces the top `count` values with an object that holds them.
void Unpickler::Collect(Kind kind, size_t count) {
  if (!Holds(count)) return;
  const PickleValue value = Make(kind, std::span(stack_).last(count));
  stack_.resize(stack_.size() - count);
  Push(value);
}

// Moves the top `count` values into the container below them, which may be of an unknown class.
void Unpickler::AddToTarget(Kind kind, size_t count) {
  if (!Holds(count + 1)) return;
  const PickleValue target = stack_[stack_.size() - count - 1];
  const std::span items = std::span(stack_).last(count);
  if (target.Is(kind)) {
    Extend(target, items);
  } else if (target.Is(Kind::kCall)) {
    Extend(target, std::array{Make(kind, items)});
  } else {
    Fail("adds items to what is no container");
  }
  stack_.resize(stack_.size() - count);
}

void Unpickler::Call() {
  const PickleValue arguments = Pop();
  const PickleValue callee = Pop();
  const std::string_view collection = callee.NameIn("collections");
  if (collection == "OrderedDict" || collection == "defaultdict") {
    const PickleValue dict = Make(Kind::kDict, {});
    // Python 2 passes the items as pairs, where Python 3 adds them afterwards.
    if (collection == "OrderedDict") {
      const PickleValue pairs = arguments[0];
      for (const PickleValue pair : pairs.items()) Extend(dict, std::array{pair[0], pair[1]});
    }
    Push(dict);
  } else if (callee.NameIn("torch") == "Size") {
    Push(arguments[0]);
  } else {
    Push(Make(Kind::kCall, std::array{callee, arguments}));
  }
}

void Unpickler::Build() {
  const PickleValue state = Pop();
  const PickleValue target = Top();
  if (target.Is(Kind::kCall)) return Extend(target, std::array{state});
  if (target.Is(Kind::kDict))
    return Extend(target, std::array{PickleValue(Kind::kAttributes), state});
  Fail("sets the state of what is no object");
}

void Unpickler::Remember(uint32_t key) {
  if (key >= kPickleMemoLimit.most) return cursor_.Update(kPickleMemoLimit.Exceeded());
  if (key >= memo_.size()) memo_.resize(key + 1, PickleValue(Kind::kUnset));
  memo_[key] = Top();
}

void Unpickler::Recall(uint32_t key) {
  if (key >= memo_.size() || memo_[key].Is(Kind::kUnset))
    return Fail("recalls what is not in its memo");
  Push(memo_[key]);
}

}  // namespace weightd
