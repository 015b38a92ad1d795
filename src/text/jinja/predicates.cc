// Jinja's tests: what follows `is`.
#include <map>

#include "text/jinja/builtins.h"
#include "text/jinja/limits.h"
#include "text/jinja/operators.h"
#include "text/jinja/print.h"
#include "text/jinja/strings.h"

namespace ridge::jinja {
namespace {

using Kind = Value::Kind;

template <Kind kKind>
bool IsKind(const Value& value) {
  return value.kind() == kKind;
}

bool IsIterable(const Value& value) {
  return value.is_string() || value.is_list() || value.is_dict() || !value.is_defined();
}

bool Divides(const Value& divisor, const Value& value) {
  return Calculate("%", value, divisor).number() == 0;
}

template <Case kCase, Case kOpposite>
bool IsInCase(const Value& value) {
  const Value text = ToString(value);
  return Equal(text, ChangeCase(text.text(), kCase)) &&
         !Equal(text, ChangeCase(text.text(), kOpposite));
}

const std::map<std::string_view, bool (*)(const Value&)> kProperties = {
    {"boolean", IsKind<Kind::kBool>},
    {"callable", IsKind<Kind::kObject>},
    {"defined", [](const Value& v) { return v.is_defined(); }},
    {"even", [](const Value& v) { return Divides(Value::Integer(2), v); }},
    {"false", [](const Value& v) { return v.kind() == Kind::kBool && !v.truthy(); }},
    {"float", IsKind<Kind::kFloat>},
    {"integer", IsKind<Kind::kInteger>},
    {"iterable", IsIterable},
    {"lower", IsInCase<Case::kLower, Case::kUpper>},
    {"mapping", IsKind<Kind::kDict>},
    {"none", IsKind<Kind::kNone>},
    {"number", [](const Value& v) { return v.is_number(); }},
    {"odd", [](const Value& v) { return !Divides(Value::Integer(2), v); }},
    {"sequence",
     [](const Value& v) { return IsIterable(v) && v.flavor() != Value::Flavor::kGenerator; }},
    {"string", IsKind<Kind::kString>},
    {"true", [](const Value& v) { return v.kind() == Kind::kBool && v.truthy(); }},
    {"undefined", IsKind<Kind::kUndefined>},
    {"upper", IsInCase<Case::kUpper, Case::kLower>},
};

const std::map<std::string_view, std::string_view> kComparisons = {
    {"==", "=="}, {"eq", "=="}, {"equalto", "=="},    {"!=", "!="}, {"ne", "!="}, {"in", "in"},
    {"<", "<"},   {"lt", "<"},  {"lessthan", "<"},    {"<=", "<="}, {"le", "<="}, {">", ">"},
    {"gt", ">"},  {">=", ">="}, {"greaterthan", ">"}, {"ge", ">="},
};

}  // namespace

bool ApplyTest(std::string_view name, const Value& input, const Arguments& arguments) {
  Spend(1);
  if (const auto property = kProperties.find(name); property != kProperties.end()) {
    arguments.Bind();
    return property->second(input);
  }
  const auto [other] = arguments.Bind("other");
  if (const auto comparison = kComparisons.find(name); comparison != kComparisons.end()) {
    return Compare(comparison->second, input, other);
  }
  if (name == "divisibleby") return Divides(other, input);
  if (name == "sameas") {
    const bool is_scalar = input.is_nothing() || input.is_number();
    return is_scalar ? input.kind() == other.kind() && Equal(input, other)
                     : input.SharesWith(other);
  }
  Fail("the test '{:.80}' is not supported", name);
}

}  // namespace ridge::jinja
