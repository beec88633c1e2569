// One JSON object. What it hands out lives as long as the document.
#pragma once

#include <simdjson.h>

#include <algorithm>
#include <string_view>

#include "common/formats/contents.h"
#include "common/formats/limits.h"

namespace weightd {

// The text without a byte-order mark before it and NUL padding after it, if it is within the
// limits.
inline StatusOr<std::string_view> JsonText(const simdjson::padded_string& bytes) {
  std::string_view text = bytes;
  if (text.starts_with("\xEF\xBB\xBF")) text.remove_prefix(3);
  text = text.substr(0, text.find_last_not_of(std::string_view("\0 ", 2)) + 1);
  // Parsed, it takes several times its size, so a long one is counted first. Every object but the
  // outermost and the metadata is a tensor.
  if (text.size() > kHeaderValuesLimit.most) {
    const uint64_t objects = std::ranges::count(text, '{');
    if (objects > kTensorsLimit.most + 2) return kTensorsLimit.Exceeded();
    WEIGHTD_RETURN_IF_ERROR(kHeaderValuesLimit.Check(objects + std::ranges::count(text, '[') +
                                                     std::ranges::count(text, ',')));
  }
  return text;
}

class JsonDocument {
 public:
  StatusOr<simdjson::dom::object> Parse(const simdjson::padded_string& bytes) {
    WEIGHTD_ASSIGN_OR_RETURN(const std::string_view text, JsonText(bytes));
    simdjson::dom::object object;
    if (const auto error =
            parser_.parse(std::to_address(text.begin()), text.size(), false).get(object)) {
      return Damaged("it does not hold a valid JSON object in UTF-8 ({})",
                     simdjson::error_message(error));
    }
    return object;
  }

 private:
  simdjson::dom::parser parser_;
};

}  // namespace weightd
