#include "text/jinja/strings.h"

#include <utf8proc.h>

#include <algorithm>
#include <charconv>

#include "text/jinja/limits.h"
#include "text/jinja/print.h"
#include "text/unicode.h"

namespace ridge::jinja {
namespace {

ByteRange TrimmedOf(std::string_view text, Side side, const std::function<bool(char32_t)>& drop) {
  ByteRange kept{0, text.size()};
  while (side != Side::kRight && kept.begin < kept.end) {
    const Character first = CharacterAt(text, kept.begin);
    if (!drop(first.code)) break;
    kept.begin += first.size;
  }
  while (side != Side::kLeft && kept.begin < kept.end) {
    const Character last = CharacterBefore(text, kept.end);
    if (!drop(last.code)) break;
    kept.end -= last.size;
  }
  return kept;
}

size_t ReadLimit(const Value& limit) {
  return limit.is_nothing() || limit.integer() < 0 ? SIZE_MAX : limit.integer();
}

MarkedText Reversed(const MarkedText& text) {
  MarkedText result;
  for (size_t end = text.size(); end > 0;) {
    const size_t begin = end - CharacterBefore(text.view(), end).size;
    result.Append(text, begin, end);
    end = begin;
  }
  return result;
}

List SplitAtSpaces(const MarkedText& text, size_t limit) {
  const std::string_view bytes = text.view();
  List parts;
  for (size_t end = 0;;) {
    const size_t begin = end + Trimmed(bytes.substr(end), Side::kLeft).begin;
    if (begin == bytes.size()) return parts;
    const auto in_part = [&](char32_t code) { return parts.size() == limit || !IsSpace(code); };
    end = begin + TrimmedOf(bytes.substr(begin), Side::kLeft, in_part).begin;
    parts.emplace_back(text.Slice(begin, end));
  }
}

List SplitAt(const MarkedText& text, std::string_view separator, size_t limit) {
  if (separator.empty()) Fail("cannot split at an empty separator");
  List parts;
  size_t begin = 0;
  for (size_t end;
       parts.size() < limit && (end = FindBytes(text.view(), separator, begin)) != separator.npos;
       begin = end + separator.size()) {
    parts.emplace_back(text.Slice(begin, end));
  }
  parts.emplace_back(text.Slice(begin, text.size()));
  return parts;
}

bool BreaksLine(char32_t code) {
  return std::u32string_view(U"\n\v\f\r\x1C\x1D\x1E\x85\u2028\u2029").find(code) !=
         std::u32string_view::npos;
}

const Value& FormatField(std::string_view field, const Arguments& arguments, size_t& next) {
  Spend(arguments.named.size());
  for (const auto& [name, value] : arguments.named) {
    if (name == field) return value;
  }
  size_t index = field.empty() ? next++ : SIZE_MAX;
  const char* end = std::from_chars(field.begin(), field.end(), index).ptr;
  if (end != field.end() || index >= arguments.positional.size()) {
    Fail("the format field {{{}}} is not supported, or has no argument", field);
  }
  return arguments.positional[index];
}

}  // namespace

bool IsSpace(char32_t code) { return IsWhiteSpace(code) || (code >= 0x1C && code <= 0x1F); }

int64_t CountCharacters(std::string_view text) {
  SpendOnBytes(text.size());
  return std::ssize(text) - std::ranges::count_if(text, IsContinuationByte);
}

MarkedText MapCharacters(const MarkedText& text, const std::function<std::string(char32_t)>& map) {
  SpendOnBytes(text.size());
  MarkedText result;
  for (size_t at = 0; at < text.size();) {
    const auto [code, size] = CharacterAt(text.view(), at);
    result.Append(map(code), text.AnyMarked(at, at + size));
    CheckTextSize(result.size());
    at += size;
  }
  return result;
}

Value ChangeCase(const MarkedText& text, Case wanted) {
  bool upper = wanted != Case::kLower;
  return Value(MapCharacters(text, [&](char32_t code) {
    const bool raise = upper;
    if (wanted == Case::kCapitalized) upper = false;
    if (wanted == Case::kTitle) upper = !utf8proc_islower(code) && !utf8proc_isupper(code);
    if (wanted == Case::kJinjaTitle) {
      upper = IsSpace(code) || std::u32string_view(U"-({[<").find(code) != std::string::npos;
    }
    if (raise && code == U'ß') return std::string("SS");
    return EncodeCharacter(raise ? utf8proc_toupper(code) : utf8proc_tolower(code));
  }));
}

ByteRange Trimmed(std::string_view text, Side side) { return TrimmedOf(text, side, IsSpace); }

Value Strip(const MarkedText& text, const Value& characters, Side side) {
  const auto drop = [&](char32_t code) {
    if (characters.is_nothing()) return IsSpace(code);
    SpendOnBytes(characters.view().size());
    return FindBytes(characters.view(), EncodeCharacter(code)) != std::string::npos;
  };
  const ByteRange kept = TrimmedOf(text.view(), side, drop);
  return Value(text.Slice(kept.begin, kept.end));
}

Value Split(const MarkedText& text, const Value& separator, const Value& limit, Side from) {
  if (from == Side::kLeft) {
    return Value(separator.is_nothing() ? SplitAtSpaces(text, ReadLimit(limit))
                                        : SplitAt(text, separator.view(), ReadLimit(limit)));
  }
  const Value mirrored = separator.is_nothing() ? separator : Value(Reversed(separator.text()));
  List parts = Split(Reversed(text), mirrored, limit, Side::kLeft).list();
  std::ranges::reverse(parts);
  for (Value& part : parts) part = Value(Reversed(part.text()));
  return Value(std::move(parts));
}

Value Replace(const MarkedText& text, const Value& from, const Value& to, const Value& limit) {
  return Join(SplitAt(text, from.view(), ReadLimit(limit)), to.text());
}

List SplitLines(const MarkedText& text) {
  const std::string_view bytes = text.view();
  List lines;
  for (size_t begin = 0; begin < bytes.size();) {
    size_t end = begin + TrimmedOf(bytes.substr(begin), Side::kLeft, std::not_fn(BreaksLine)).begin;
    lines.emplace_back(text.Slice(begin, end));
    if (end == bytes.size()) break;
    begin = end + (bytes.substr(end).starts_with("\r\n") ? 2 : CharacterAt(bytes, end).size);
  }
  return lines;
}

Value Join(const List& items, const MarkedText& separator) {
  Spend(items.size());
  MarkedText out;
  for (const Value& item : items) {
    if (&item != items.data()) Write(out, separator);
    Write(out, ToString(item).text());
  }
  return Value(std::move(out));
}

Value PercentFormat(const MarkedText& format, const List& values) {
  MarkedText out;
  auto value = values.begin();
  size_t done = 0;
  for (size_t at; (at = format.view().find('%', done)) != std::string::npos; done = at + 2) {
    Spend(1);
    Write(out, format.Slice(done, at));
    const std::string_view field = format.view().substr(at, 2);
    if (field == "%%") {
      Write(out, "%");
    } else if (value == values.end()) {
      Fail("a format has more fields than its {} values", values.size());
    } else if (field == "%s" || field == "%r") {
      Write(out, field == "%s" ? ToString(*value++).text() : Repr(*value++));
    } else if (field == "%d") {
      Write(out, std::to_string(value++->integer()));
    } else {
      Fail("of the % formats, only %s, %r and %d are supported");
    }
  }
  if (value != values.end()) Fail("a format has fewer fields than its {} values", values.size());
  Write(out, format.Slice(done, format.size()));
  return Value(std::move(out));
}

Value BraceFormat(const MarkedText& format, const Arguments& arguments) {
  const std::string_view bytes = format.view();
  MarkedText out;
  size_t next = 0;
  size_t done = 0;
  for (size_t at; (at = bytes.find_first_of("{}", done)) != bytes.npos;) {
    Spend(1);
    const bool doubled = at + 1 < bytes.size() && bytes[at + 1] == bytes[at];
    Write(out, format.Slice(done, at + doubled));
    const size_t close = doubled ? at + 1 : bytes.find('}', at);
    if (close == at || close == bytes.npos) Fail("a format has an unmatched brace");
    if (!doubled) {
      Write(out,
            ToString(FormatField(bytes.substr(at + 1, close - at - 1), arguments, next)).text());
    }
    done = close + 1;
  }
  Write(out, format.Slice(done, format.size()));
  return Value(std::move(out));
}

}  // namespace ridge::jinja
