// Values as text, spelled as Python spells them. Marked strings stay marked.
#pragma once

#include <optional>

#include "text/jinja/value.h"

namespace ridge::jinja {

// Python's str(), as a string value.
Value ToString(const Value& value);

// Python's repr().
MarkedText Repr(const Value& value);

// The options of Python's json.dumps.
struct JsonStyle {
  bool ensure_ascii = false;
  bool sort_keys = false;
  std::optional<MarkedText> indent;
  MarkedText item_separator{", "};
  MarkedText key_separator{": "};
};

MarkedText ToJson(const Value& value, const JsonStyle& style);

// As Jinja's `escape` filter.
Value EscapeHtml(const Value& value);

}  // namespace ridge::jinja
