#include <algorithm>

#include "text/jinja/builtins.h"
#include "text/jinja/filters.h"
#include "text/jinja/limits.h"
#include "text/jinja/operators.h"
#include "text/jinja/print.h"
#include "text/jinja/strings.h"

namespace ridge::jinja {
namespace {

Value Generator(List items) { return Value(std::move(items), Value::Flavor::kGenerator); }

List ItemsOf(const Value& input) {
  List items = Iterate(input).list();
  Spend(items.size());
  return items;
}

// Follows a path such as "function.name" or "calls.0". With no path, gives the item itself.
Value Pluck(Value item, const Value& path) {
  if (path.is_nothing()) return item;
  if (!path.is_string()) return GetItem(item, path);
  const Value parts = Split(path.text(), Value::String("."), {}, Side::kLeft);
  for (const Value& part : parts.list()) {
    const bool is_index = part.view().find_first_not_of("0123456789") == std::string::npos;
    item = GetItem(item, is_index ? ApplyFilter("int", part, {}) : part);
  }
  return item;
}

List PluckAll(const Value& input, const Value& path) {
  List items = ItemsOf(input);
  for (Value& item : items) item = Pluck(item, path);
  return items;
}

// The arguments after the first `count`, which are for the filter or test that those name.
Arguments Rest(const Arguments& arguments, size_t count) {
  if (arguments.positional.size() < count) Fail("a filter lacks an argument");
  return {List(arguments.positional.begin() + count, arguments.positional.end()), arguments.named};
}

Value Map(const Value& input, const Arguments& arguments) {
  if (!input.truthy()) return Generator({});
  if (arguments.positional.empty()) {
    const auto [path, fallback] = arguments.Bind("attribute", "default");
    List items = PluckAll(input, path);
    for (Value& item : items) {
      if (!item.is_defined() && !fallback.is_nothing()) item = fallback;
    }
    return Generator(std::move(items));
  }
  // `map('map', 'map', ...)` would recurse once for each argument.
  if (arguments.positional.size() > kMaxNesting) Fail("map has over {} arguments", kMaxNesting);
  const Arguments rest = Rest(arguments, 1);
  List items = ItemsOf(input);
  for (Value& item : items) item = ApplyFilter(arguments.positional[0].view(), item, rest);
  return Generator(std::move(items));
}

// select, reject, selectattr and rejectattr.
template <bool kKeep, bool kByAttribute>
Value Select(const Value& input, const Arguments& arguments) {
  if (!input.truthy()) return Generator({});
  const size_t test_at = kByAttribute ? 1 : 0;
  const bool has_test = arguments.positional.size() > test_at;
  const Arguments rest = Rest(arguments, test_at + has_test);
  List items = ItemsOf(input);
  std::erase_if(items, [&](const Value& item) {
    const Value subject = kByAttribute ? Pluck(item, arguments.positional[0]) : item;
    return kKeep != (has_test ? ApplyTest(arguments.positional[test_at].view(), subject, rest)
                              : subject.truthy());
  });
  return Generator(std::move(items));
}

struct Keyed {
  Value key;
  Value item;
};

std::vector<Keyed> WithKeys(const Value& input, const Value& path, const Value& case_sensitive) {
  std::vector<Keyed> keyed;
  for (const Value& item : ItemsOf(input)) {
    const Value key = Pluck(item, path);
    const bool fold = key.is_string() && !case_sensitive.truthy();
    keyed.push_back({fold ? ChangeCase(key.text(), Case::kLower) : key, item});
  }
  return keyed;
}

List Sorted(std::vector<Keyed> keyed, bool descending) {
  std::ranges::stable_sort(keyed, [&](const Keyed& a, const Keyed& b) {
    return descending ? Less(b.key, a.key) : Less(a.key, b.key);
  });
  List items;
  for (const Keyed& entry : keyed) items.push_back(entry.item);
  return items;
}

Value Sort(const Value& input, const Arguments& arguments) {
  const auto [reverse, case_sensitive, path] =
      arguments.Bind("reverse", "case_sensitive", "attribute");
  return Value(Sorted(WithKeys(input, path, case_sensitive), reverse.truthy()));
}

Value Pairs(const Value& input) {
  if (!input.is_dict()) input.FailExpecting("a mapping");
  return FindMethod(input, "items")->object().Call({});
}

Value DictSort(const Value& input, const Arguments& arguments) {
  const auto [case_sensitive, by, reverse] = arguments.Bind("case_sensitive", "by", "reverse");
  const Value column = Value::Integer(by.is_defined() && by.view() == "value");
  return Value(Sorted(WithKeys(Pairs(input), column, case_sensitive), reverse.truthy()));
}

Value Items(const Value& input, const Arguments&) {
  return Generator(input.is_defined() ? Pairs(input).list() : List{});
}

Value FirstOf(const List& items) {
  return items.empty() ? Value::Undefined("an empty sequence has no item to pick") : items.front();
}

template <bool kLargest>
Value Extreme(const Value& input, const Arguments& arguments) {
  const auto [case_sensitive, path] = arguments.Bind("case_sensitive", "attribute");
  return FirstOf(Sorted(WithKeys(input, path, case_sensitive), kLargest));
}

Value Unique(const Value& input, const Arguments& arguments) {
  const auto [case_sensitive, path] = arguments.Bind("case_sensitive", "attribute");
  Dict seen;
  List items;
  for (const auto& [key, item] : WithKeys(input, path, case_sensitive)) {
    const Value spelling(Repr(key));
    if (seen.Find(spelling) != nullptr) continue;
    seen.Set(spelling, {});
    items.push_back(item);
  }
  return Generator(std::move(items));
}

Value Sum(const Value& input, const Arguments& arguments) {
  const auto [path, start] = arguments.Bind("attribute", "start");
  Value total = start.Or(Value::Integer(0));
  for (const Value& item : PluckAll(input, path)) total = Calculate("+", total, item);
  return total;
}

Value JoinFilter(const Value& input, const Arguments& arguments) {
  const auto [separator, path] = arguments.Bind("d", "attribute");
  return Join(PluckAll(input, path), ToString(separator).text());
}

Value Reverse(const Value& input, const Arguments&) {
  const Value reversed = GetSlice(Iterate(input), {}, {}, Value::Integer(-1));
  return input.is_string() ? Join(reversed.list(), {}) : Generator(reversed.list());
}

Value First(const Value& input, const Arguments&) { return FirstOf(Iterate(input).list()); }
Value Last(const Value& input, const Arguments&) {
  return FirstOf(GetSlice(Iterate(input), Value::Integer(-1), {}, {}).list());
}
Value Count(const Value& input, const Arguments&) { return Value::Integer(Length(input)); }
Value ToList(const Value& input, const Arguments&) { return Value(Iterate(input).list()); }

}  // namespace

const Filters& SequenceFilters() {
  static const Filters filters = {
      {"count", Count},
      {"dictsort", DictSort},
      {"first", First},
      {"items", Items},
      {"join", JoinFilter},
      {"last", Last},
      {"length", Count},
      {"list", ToList},
      {"map", Map},
      {"max", Extreme<true>},
      {"min", Extreme<false>},
      {"reject", Select<false, false>},
      {"rejectattr", Select<false, true>},
      {"reverse", Reverse},
      {"select", Select<true, false>},
      {"selectattr", Select<true, true>},
      {"sort", Sort},
      {"sum", Sum},
      {"unique", Unique},
  };
  return filters;
}

}  // namespace ridge::jinja
