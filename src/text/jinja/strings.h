// Python's string operations, on marked text.
#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>

#include "text/jinja/value.h"

namespace ridge::jinja {

// Python's str.isspace, for one character.
bool IsSpace(char32_t code);

int64_t CountCharacters(std::string_view text);

// Respells each character, in order; what a marked one becomes is marked.
MarkedText MapCharacters(const MarkedText& text, const std::function<std::string(char32_t)>& map);

enum class Case {
  kLower,
  kUpper,
  kCapitalized,
  kTitle,       // str.title: a word begins after anything but a letter.
  kJinjaTitle,  // The filter: a word begins after white space, a hyphen or an opening bracket.
};
Value ChangeCase(const MarkedText& text, Case wanted);

enum class Side { kLeft, kRight, kBoth };

// What is left of `text` without the white space at its ends.
ByteRange Trimmed(std::string_view text, Side side);

// `characters`, `separator` and `limit` may be none or undefined, as in Python.
Value Strip(const MarkedText& text, const Value& characters, Side side);
Value Split(const MarkedText& text, const Value& separator, const Value& limit, Side from);
Value Replace(const MarkedText& text, const Value& from, const Value& to, const Value& limit);

List SplitLines(const MarkedText& text);
Value Join(const List& items, const MarkedText& separator);

// `format % values`, with %s, %r, %d and %%.
Value PercentFormat(const MarkedText& format, const List& values);

// str.format, with {}, {0} and {name}.
Value BraceFormat(const MarkedText& format, const Arguments& arguments);

}  // namespace ridge::jinja
