#include <charconv>
#include <cmath>
#include <optional>

#include "text/jinja/builtins.h"
#include "text/jinja/filters.h"
#include "text/jinja/limits.h"
#include "text/jinja/operators.h"
#include "text/jinja/print.h"
#include "text/jinja/strings.h"

namespace ridge::jinja {
namespace {

Value Default(const Value& input, const Arguments& arguments) {
  const auto [fallback, if_false] = arguments.Bind("default_value", "boolean");
  if (if_false.truthy() ? input.truthy() : input.is_defined()) return input;
  return arguments.positional.empty() && !fallback.is_defined() ? Value::String("") : fallback;
}

template <Case kCase>
Value CaseFilter(const Value& input, const Arguments&) {
  return ChangeCase(ToString(input).text(), kCase);
}

Value Trim(const Value& input, const Arguments& arguments) {
  return Strip(ToString(input).text(), arguments.Bind("chars")[0], Side::kBoth);
}

Value ReplaceFilter(const Value& input, const Arguments& arguments) {
  const auto [from, to, limit] = arguments.Bind("old", "new", "count");
  return Replace(ToString(input).text(), ToString(from), ToString(to), limit);
}

Value Format(const Value& input, const Arguments& arguments) {
  return PercentFormat(ToString(input).text(), arguments.positional);
}

// An indent is given as a string or as a number of spaces.
Value IndentText(const Value& width) {
  return width.is_string() ? width : Calculate("*", Value::String(" "), width);
}

Value Indent(const Value& input, const Arguments& arguments) {
  const auto [width, first, blank] = arguments.Bind("width", "first", "blank");
  const Value indent = IndentText(width.Or(Value::Integer(4)));
  List lines = SplitLines(Calculate("+", Value(input.text()), Value::String("\n")).text());
  for (Value& line : lines) {
    if (&line == lines.data() ? first.truthy() : blank.truthy() || line.truthy()) {
      line = Calculate("~", indent, line);
    }
  }
  return Join(lines, MarkedText("\n"));
}

// The arguments are those of transformers' filter, not Jinja's.
Value ToJsonFilter(const Value& input, const Arguments& arguments) {
  const auto [ensure_ascii, indent, separators, sort_keys] =
      arguments.Bind("ensure_ascii", "indent", "separators", "sort_keys");
  JsonStyle style{.ensure_ascii = ensure_ascii.truthy(), .sort_keys = sort_keys.truthy()};
  if (!indent.is_nothing()) {
    style.indent = IndentText(indent).text();
    style.item_separator = MarkedText(",");
  }
  if (!separators.is_nothing()) {
    style.item_separator = GetItem(separators, Value::Integer(0)).text();
    style.key_separator = GetItem(separators, Value::Integer(1)).text();
  }
  return Value(ToJson(input, style));
}

template <typename Number>
std::optional<Number> ParseNumber(std::string_view text) {
  const ByteRange kept = Trimmed(text, Side::kBoth);
  text = text.substr(kept.begin, kept.end - kept.begin);
  if (text.starts_with('+')) text.remove_prefix(1);
  Number number{};
  const auto [end, error] = std::from_chars(text.begin(), text.end(), number);
  return error == std::errc() && end == text.end() ? std::optional(number) : std::nullopt;
}

std::optional<double> ToNumber(const Value& input) {
  if (input.is_string()) return ParseNumber<double>(input.view());
  if (input.is_number() || !input.is_defined()) return input.number();
  return std::nullopt;
}

Value ToFloat(const Value& input, const Arguments& arguments) {
  const std::optional<double> number = ToNumber(input);
  return number ? Value::Float(*number) : arguments.Bind("default")[0].Or(Value::Float(0));
}

Value ToInteger(const Value& input, const Arguments& arguments) {
  const auto [fallback] = arguments.Bind("default");
  if (input.is_integral()) return Value::Integer(input.integer());
  if (const auto exact = input.is_string() ? ParseNumber<int64_t>(input.view()) : std::nullopt) {
    return Value::Integer(*exact);
  }
  const std::optional<double> number = ToNumber(input);
  if (!number || !std::isfinite(*number)) return fallback.Or(Value::Integer(0));
  if (std::abs(*number) >= 0x1p63) Fail("integers past 64 bits are not supported");
  return Value::Integer(static_cast<int64_t>(*number));
}

Value Absolute(const Value& input, const Arguments&) {
  return input.number() < 0 ? Calculate("-", Value::Integer(0), input) : input;
}

Value Round(const Value& input, const Arguments& arguments) {
  constexpr int64_t kMaxPrecision = 300;
  const auto [precision, method] = arguments.Bind("precision", "method");
  const int64_t digits = precision.Or(Value::Integer(0)).integer();
  if (digits < 0 || digits > kMaxPrecision) Fail("rounding to {} digits is not supported", digits);
  if (method.is_defined() && method.view() != "common") {
    const double scale = std::pow(10.0, digits);
    const double scaled = input.number() * scale;
    return Value::Float((method.view() == "ceil" ? std::ceil(scaled) : std::floor(scaled)) / scale);
  }
  if (input.is_integral()) return input;
  // Python rounds the exact decimal expansion, as printing does.
  return ToFloat(Value::String(fmt::format("{:.{}f}", input.number(), digits)), {});
}

Value Escape(const Value& input, const Arguments&) { return EscapeHtml(input); }

Value Safe(const Value& input, const Arguments&) {
  return Value(ToString(input).text(), Value::Flavor::kMarkup);
}

}  // namespace

const Filters& ScalarFilters() {
  static const Filters filters = {
      {"abs", Absolute},
      {"capitalize", CaseFilter<Case::kCapitalized>},
      {"d", Default},
      {"default", Default},
      {"e", Escape},
      {"escape", Escape},
      {"float", ToFloat},
      {"format", Format},
      {"indent", Indent},
      {"int", ToInteger},
      {"lower", CaseFilter<Case::kLower>},
      {"replace", ReplaceFilter},
      {"round", Round},
      {"safe", Safe},
      {"string", [](const Value& input, const Arguments&) { return ToString(input); }},
      {"title", CaseFilter<Case::kJinjaTitle>},
      {"tojson", ToJsonFilter},
      {"trim", Trim},
      {"upper", CaseFilter<Case::kUpper>},
  };
  return filters;
}

Value ApplyFilter(std::string_view name, const Value& input, const Arguments& arguments) {
  Spend(1 + (input.is_string() ? input.view().size() / kBytesPerStep : 0));
  for (const Filters* filters : {&ScalarFilters(), &SequenceFilters()}) {
    const auto found = filters->find(name);
    if (found != filters->end()) return found->second(input, arguments);
  }
  Fail("the filter '{:.80}' is not supported", name);
}

}  // namespace ridge::jinja
