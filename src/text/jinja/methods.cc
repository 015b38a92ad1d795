#include <algorithm>
#include <map>

#include "text/jinja/builtins.h"
#include "text/jinja/limits.h"
#include "text/jinja/operators.h"
#include "text/jinja/strings.h"

namespace ridge::jinja {
namespace {

using Method = Value (*)(const Value& self, const Arguments& arguments);
using Methods = std::map<std::string_view, Method>;

template <Side kSide>
Value StripMethod(const Value& self, const Arguments& arguments) {
  return Strip(self.text(), arguments.Bind("chars")[0], kSide);
}

template <Side kSide>
Value SplitMethod(const Value& self, const Arguments& arguments) {
  const auto [separator, limit] = arguments.Bind("sep", "maxsplit");
  return Split(self.text(), separator, limit, kSide);
}

template <Case kCase>
Value CaseMethod(const Value& self, const Arguments&) {
  return ChangeCase(self.text(), kCase);
}

bool HasAffix(std::string_view text, const Value& affix, Side side) {
  Spend(1 + affix.view().size() / kBytesPerStep);
  return side == Side::kLeft ? text.starts_with(affix.view()) : text.ends_with(affix.view());
}

template <Side kSide>
Value HasAffixMethod(const Value& self, const Arguments& arguments) {
  const auto [affix] = arguments.Bind("affix");
  const auto has = [&](const Value& one) { return HasAffix(self.view(), one, kSide); };
  return Value::Bool(affix.is_list() ? std::ranges::any_of(affix.list(), has) : has(affix));
}

template <Side kSide>
Value RemoveAffix(const Value& self, const Arguments& arguments) {
  const auto [affix] = arguments.Bind("affix");
  if (!HasAffix(self.view(), affix, kSide)) return self;
  const size_t begin = kSide == Side::kLeft ? affix.view().size() : 0;
  MarkedText rest = self.text().Slice(begin, begin + self.view().size() - affix.view().size());
  return Value{std::move(rest)};
}

template <Side kSide>
Value Find(const Value& self, const Arguments& arguments) {
  const Value halves =
      Split(self.text(), Value(arguments.Bind("sub")[0].text()), Value::Integer(1), kSide);
  return Value::Integer(Length(halves) == 2 ? Length(halves.list()[0]) : -1);
}

Value CountSubstrings(const Value& self, const Arguments& arguments) {
  const Value wanted(arguments.Bind("sub")[0].text());
  return Value::Integer(Length(Split(self.text(), wanted, {}, Side::kLeft)) - 1);
}

Value ReplaceMethod(const Value& self, const Arguments& arguments) {
  const auto [from, to, limit] = arguments.Bind("old", "new", "count");
  return Replace(self.text(), from, to, limit);
}

Value JoinMethod(const Value& self, const Arguments& arguments) {
  return Join(Iterate(arguments.Bind("iterable")[0]).list(), self.text());
}

Value SplitLinesMethod(const Value& self, const Arguments& arguments) {
  arguments.Bind();
  return Value(SplitLines(self.text()));
}

Value IsAllSpace(const Value& self, const Arguments&) {
  return Value::Bool(self.truthy() && !Strip(self.text(), {}, Side::kLeft).truthy());
}

Value IsAllDigits(const Value& self, const Arguments&) {
  return Value::Bool(self.truthy() &&
                     self.view().find_first_not_of("0123456789") == std::string::npos);
}

const Methods kStringMethods = {
    {"capitalize", CaseMethod<Case::kCapitalized>},
    {"count", CountSubstrings},
    {"endswith", HasAffixMethod<Side::kRight>},
    {"find", Find<Side::kLeft>},
    {"format", [](const Value& self, const Arguments& a) { return BraceFormat(self.text(), a); }},
    {"isdigit", IsAllDigits},
    {"isspace", IsAllSpace},
    {"join", JoinMethod},
    {"lower", CaseMethod<Case::kLower>},
    {"lstrip", StripMethod<Side::kLeft>},
    {"removeprefix", RemoveAffix<Side::kLeft>},
    {"removesuffix", RemoveAffix<Side::kRight>},
    {"replace", ReplaceMethod},
    {"rfind", Find<Side::kRight>},
    {"rsplit", SplitMethod<Side::kRight>},
    {"rstrip", StripMethod<Side::kRight>},
    {"split", SplitMethod<Side::kLeft>},
    {"splitlines", SplitLinesMethod},
    {"startswith", HasAffixMethod<Side::kLeft>},
    {"strip", StripMethod<Side::kBoth>},
    {"title", CaseMethod<Case::kTitle>},
    {"upper", CaseMethod<Case::kUpper>},
};

Value CountItems(const Value& self, const Arguments& arguments) {
  return Value::Integer(
      std::ranges::count_if(self.list(), std::bind_front(Equal, arguments.Bind("value")[0])));
}

Value IndexOfItem(const Value& self, const Arguments& arguments) {
  const List& items = self.list();
  const auto found =
      std::ranges::find_if(items, std::bind_front(Equal, arguments.Bind("value")[0]));
  if (found == items.end()) Fail("index() was given a value that is not in the list");
  return Value::Integer(found - items.begin());
}

const Methods kListMethods = {{"count", CountItems}, {"index", IndexOfItem}};

Value Get(const Value& self, const Arguments& arguments) {
  const auto [key, fallback] = arguments.Bind("key", "default");
  const Value* found = self.dict().Find(key);
  return found != nullptr ? *found : arguments.positional.size() > 1 ? fallback : Value::None();
}

Value Items(const Value& self, const Arguments&) {
  List pairs;
  for (const auto& [key, value] : self.dict().entries()) {
    pairs.emplace_back(List{key, value}, Value::Flavor::kTuple);
  }
  return Value(std::move(pairs));
}

Value Values(const Value& self, const Arguments&) {
  List values;
  for (const auto& [key, value] : self.dict().entries()) values.push_back(value);
  return Value(std::move(values));
}

const Methods kDictMethods = {
    {"copy", [](const Value& self, const Arguments&) { return self; }},
    {"get", Get},
    {"items", Items},
    {"keys", [](const Value& self, const Arguments&) { return Iterate(self); }},
    {"values", Values},
};

}  // namespace

std::optional<Value> FindMethod(const Value& receiver, std::string_view name) {
  if (!receiver.is_string() && !receiver.is_list() && !receiver.is_dict()) return std::nullopt;
  const Methods& methods = receiver.is_string() ? kStringMethods
                           : receiver.is_list() ? kListMethods
                                                : kDictMethods;
  const auto found = methods.find(name);
  if (found == methods.end()) return std::nullopt;
  const auto call = [receiver, method = found->second](const Arguments& arguments) {
    if (receiver.is_string()) SpendOnBytes(receiver.view().size());
    return method(receiver, arguments);
  };
  return MakeFunction(call, receiver);
}

}  // namespace ridge::jinja
