#include "text/jinja/print.h"

#include <utf8proc.h>

#include <algorithm>
#include <cmath>
#include <string>

#include "text/jinja/limits.h"
#include "text/jinja/operators.h"
#include "text/jinja/strings.h"
#include "text/unicode.h"

namespace ridge::jinja {
namespace {

using Kind = Value::Kind;

std::string FloatRepr(double number) {
  const std::string text = fmt::format("{}", number);
  return text.find_first_of(".en") == text.npos ? text + ".0" : text;
}

// The escapes that JSON and Python share.
std::string CommonEscape(char32_t code, char quote) {
  if (code == '\\' || code == static_cast<char32_t>(quote)) return {'\\', static_cast<char>(code)};
  return code == '\n' ? "\\n" : code == '\r' ? "\\r" : code == '\t' ? "\\t" : "";
}

std::string PythonEscape(char32_t code, char quote) {
  if (std::string escape = CommonEscape(code, quote); !escape.empty()) return escape;
  const auto category = utf8proc_category(code);
  if (code == ' ' || (category != UTF8PROC_CATEGORY_CN && category < UTF8PROC_CATEGORY_ZS)) {
    return EncodeCharacter(code);
  }
  const auto number = static_cast<uint32_t>(code);
  if (number <= 0xFF) return fmt::format("\\x{:02x}", number);
  return number <= 0xFFFF ? fmt::format("\\u{:04x}", number) : fmt::format("\\U{:08x}", number);
}

std::string JsonEscape(char32_t code, bool ensure_ascii) {
  if (std::string escape = CommonEscape(code, '"'); !escape.empty()) return escape;
  if (code == '\b' || code == '\f') return code == '\b' ? "\\b" : "\\f";
  if (code >= ' ' && (code <= '~' || !ensure_ascii)) return EncodeCharacter(code);
  const auto number = static_cast<uint32_t>(code);
  if (number <= 0xFFFF) return fmt::format("\\u{:04x}", number);
  return fmt::format("\\u{:04x}\\u{:04x}", 0xD800 + ((number - 0x10000) >> 10),
                     0xDC00 + (number & 0x3FF));
}

void WriteRepr(const Value& value, MarkedText& out) {
  Spend(1);
  const char* separator = "";
  switch (value.kind()) {
    case Kind::kUndefined:
      return Write(out, "Undefined");
    case Kind::kNone:
      return Write(out, "None");
    case Kind::kBool:
      return Write(out, value.truthy() ? "True" : "False");
    case Kind::kInteger:
      return Write(out, std::to_string(value.integer()));
    case Kind::kFloat:
      return Write(out, FloatRepr(value.number()));
    case Kind::kString: {
      const std::string_view text = value.view();
      const char quote = text.find('\'') != text.npos && text.find('"') == text.npos ? '"' : '\'';
      Write(out, std::string(1, quote));
      Write(out, MapCharacters(value.text(), [&](char32_t c) { return PythonEscape(c, quote); }));
      return Write(out, std::string(1, quote));
    }
    case Kind::kList: {
      const bool tuple = value.flavor() == Value::Flavor::kTuple;
      Write(out, tuple ? "(" : "[");
      for (const Value& item : value.list()) {
        Write(out, std::exchange(separator, ", "));
        WriteRepr(item, out);
      }
      return Write(out, !tuple ? "]" : value.list().size() == 1 ? ",)" : ")");
    }
    case Kind::kDict:
      Write(out, "{");
      for (const auto& [key, item] : value.dict().entries()) {
        Write(out, std::exchange(separator, ", "));
        WriteRepr(key, out);
        Write(out, ": ");
        WriteRepr(item, out);
      }
      return Write(out, "}");
    case Kind::kObject:
      return Write(out, "<object>");
  }
}

struct JsonWriter {
  void WriteValue(const Value& value, int depth) {
    Spend(1);
    if (value.is_string()) {
      Write(out, "\"");
      Write(out, MapCharacters(value.text(),
                               [&](char32_t c) { return JsonEscape(c, style.ensure_ascii); }));
      Write(out, "\"");
    } else if (value.is_list()) {
      WriteContainer("[]", value.list(), depth,
                     [&](const Value& item) { WriteValue(item, depth + 1); });
    } else if (value.is_dict()) {
      List keys = Iterate(value).list();
      if (style.sort_keys) std::ranges::stable_sort(keys, Less);
      WriteContainer("{}", keys, depth, [&](const Value& key) {
        WriteValue(key.is_string() ? key : Value::String(Scalar(key)), depth);
        Write(out, style.key_separator);
        WriteValue(*value.dict().Find(key), depth + 1);
      });
    } else {
      Write(out, Scalar(value));
    }
  }

  template <typename WriteItem>
  void WriteContainer(std::string_view brackets, const List& items, int depth, WriteItem write) {
    Write(out, brackets.substr(0, 1));
    for (const Value& item : items) {
      if (&item != items.data()) Write(out, style.item_separator);
      StartLine(depth + 1);
      write(item);
    }
    if (!items.empty()) StartLine(depth);
    Write(out, brackets.substr(1));
  }

  void StartLine(int depth) {
    if (!style.indent) return;
    Spend(depth);
    Write(out, "\n");
    for (int i = 0; i < depth; ++i) Write(out, *style.indent);
  }

  static std::string Scalar(const Value& value) {
    if (value.kind() == Kind::kNone) return "null";
    if (value.kind() == Kind::kBool) return value.truthy() ? "true" : "false";
    if (value.kind() == Kind::kInteger) return std::to_string(value.integer());
    if (value.kind() != Kind::kFloat) value.FailExpecting("a value that JSON can hold");
    if (std::isinf(value.number())) return value.number() > 0 ? "Infinity" : "-Infinity";
    return std::isnan(value.number()) ? "NaN" : FloatRepr(value.number());
  }

  const JsonStyle& style;
  MarkedText out;
};

}  // namespace

Value ToString(const Value& value) {
  if (value.is_string()) return value;
  return Value(value.is_defined() ? Repr(value) : MarkedText());
}

MarkedText Repr(const Value& value) {
  MarkedText out;
  WriteRepr(value, out);
  return out;
}

MarkedText ToJson(const Value& value, const JsonStyle& style) {
  JsonWriter writer{style};
  writer.WriteValue(value, 0);
  return std::move(writer.out);
}

Value EscapeHtml(const Value& value) {
  if (value.flavor() == Value::Flavor::kMarkup) return value;
  const auto escape = [](char32_t code) -> std::string {
    if (code == '"' || code == '\'') return fmt::format("&#{};", static_cast<int>(code));
    if (code == '<' || code == '>') return code == '<' ? "&lt;" : "&gt;";
    return code == '&' ? "&amp;" : EncodeCharacter(code);
  };
  return Value(MapCharacters(ToString(value).text(), escape), Value::Flavor::kMarkup);
}

}  // namespace ridge::jinja
