#include "text/jinja/operators.h"

#include <algorithm>
#include <cmath>

#include "text/jinja/builtins.h"
#include "text/jinja/limits.h"
#include "text/jinja/print.h"
#include "text/jinja/strings.h"
#include "text/unicode.h"

namespace ridge::jinja {
namespace {

using Flavor = Value::Flavor;

Value CalculateFloats(std::string_view op, double left, double right) {
  if (op == "+") return Value::Float(left + right);
  if (op == "-") return Value::Float(left - right);
  if (op == "*") return Value::Float(left * right);
  if (op == "**") return Value::Float(std::pow(left, right));
  if (right == 0) Fail("division by zero");
  if (op == "/") return Value::Float(left / right);
  double remainder = std::fmod(left, right);
  if (remainder != 0 && (remainder < 0) != (right < 0)) remainder += right;
  return Value::Float(op == "%" ? remainder : std::round((left - remainder) / right));
}

int64_t Narrow(__int128 number) {
  if (number < INT64_MIN || number > INT64_MAX) Fail("integers past 64 bits are not supported");
  return static_cast<int64_t>(number);
}

__int128 CalculateIntegers(std::string_view op, __int128 left, __int128 right) {
  if (op == "+") return left + right;
  if (op == "-") return left - right;
  if (op == "*") return left * right;
  if (op == "**") {
    Spend(static_cast<size_t>(right));
    int64_t power = 1;
    for (; right > 0; --right) power = Narrow(power * left);
    return power;
  }
  if (right == 0) Fail("division by zero");
  const __int128 remainder = (left % right + right) % right;
  return op == "%" ? remainder : (left - remainder) / right;
}

Value Concatenate(const Value& left, const Value& right, Flavor flavor = Flavor::kPlain) {
  MarkedText text = left.text();
  text.Append(right.text());
  return Value(std::move(text), flavor);
}

Value Repeat(const Value& sequence, int64_t count) {
  if (sequence.is_string()) {
    MarkedText text;
    const size_t copies = sequence.truthy() ? std::clamp<int64_t>(count, 0, kMaxTextBytes + 1) : 0;
    CheckTextSize(copies * sequence.view().size());
    Spend(copies);
    for (size_t i = 0; i < copies; ++i) Write(text, sequence.text());
    return Value(std::move(text));
  }
  List items;
  for (; count > 0 && !sequence.list().empty(); --count) {
    Spend(sequence.list().size());
    items.insert(items.end(), sequence.list().begin(), sequence.list().end());
  }
  return Value(std::move(items), sequence.flavor());
}

bool IsSequence(const Value& value) { return value.is_string() || value.is_list(); }

// The positions first, first + step, ... that a slice picks.
struct Selection {
  int64_t first;
  int64_t step;
  int64_t count;
};

Selection Select(int64_t size, const Value& start, const Value& stop, const Value& step_value) {
  const int64_t step =
      step_value.is_nothing() ? 1 : std::clamp(step_value.integer(), -size - 1, size + 1);
  if (step == 0) Fail("a slice's step is 0");
  const int64_t lowest = step > 0 ? 0 : -1;
  const int64_t highest = lowest + size;
  const auto place = [&](const Value& bound, int64_t fallback) {
    if (bound.is_nothing()) return fallback;
    return std::clamp(bound.integer() + (bound.integer() < 0 ? size : 0), lowest, highest);
  };
  const int64_t first = place(start, step > 0 ? lowest : highest);
  const int64_t distance = place(stop, step > 0 ? highest : lowest) - first;
  return {first, step, std::max<int64_t>(0, (distance + step - (step > 0 ? 1 : -1)) / step)};
}

// The offset `count` characters after `offset`.
size_t Advance(std::string_view text, size_t offset, int64_t count) {
  for (; count > 0; --count) offset += CharacterAt(text, offset).size;
  return offset;
}

Value Substring(const MarkedText& text, int64_t first, int64_t count) {
  const size_t begin = Advance(text.view(), 0, first);
  return Value(text.Slice(begin, Advance(text.view(), begin, count)));
}

Value Missing(std::string_view name) {
  return Value::Undefined(fmt::format("there is no attribute or item '{:.80}'", name));
}

}  // namespace

bool Equal(const Value& left, const Value& right) {
  Spend(1);
  if (left.is_integral() && right.is_integral()) return left.integer() == right.integer();
  if (left.is_number() && right.is_number()) return left.number() == right.number();
  if (left.kind() != right.kind()) return false;
  if (left.is_nothing() || left.SharesWith(right)) return true;
  if (left.is_string()) {
    if (left.view().size() == right.view().size()) SpendOnBytes(left.view().size());
    return left.view() == right.view();
  }
  if (left.is_list()) {
    return left.flavor() == right.flavor() && std::ranges::equal(left.list(), right.list(), Equal);
  }
  return left.is_dict() && Length(left) == Length(right) &&
         std::ranges::all_of(left.dict().entries(), [&](const Dict::Entry& entry) {
           const Value* other = right.dict().Find(entry.first);
           return other != nullptr && Equal(entry.second, *other);
         });
}

bool Less(const Value& left, const Value& right) {
  Spend(1);
  if (left.is_string()) {
    SpendOnBytes(std::min(left.view().size(), right.view().size()));
    return left.view() < right.view();
  }
  if (left.is_list()) {
    const auto [first, second] = std::ranges::mismatch(left.list(), right.list(), Equal);
    return second != right.list().end() && (first == left.list().end() || Less(*first, *second));
  }
  if (left.is_integral() && right.is_integral()) return left.integer() < right.integer();
  return left.number() < right.number();
}

bool Contains(const Value& container, const Value& item) {
  if (container.is_dict()) return container.dict().Find(item) != nullptr;
  if (container.is_string()) {
    SpendOnBytes(container.view().size());
    return FindBytes(container.view(), item.view()) != std::string::npos;
  }
  return std::ranges::any_of(Iterate(container).list(),
                             [&](const Value& other) { return Equal(item, other); });
}

bool Compare(std::string_view op, const Value& left, const Value& right) {
  if (op == "==" || op == "!=") return Equal(left, right) == (op == "==");
  if (op == "in" || op == "not in") return Contains(right, left) == (op == "in");
  return (op.front() == '<' ? Less(left, right) : Less(right, left)) ||
         (op.back() == '=' && Equal(left, right));
}

Value Calculate(std::string_view op, const Value& left, const Value& right) {
  if (op == "~") return Concatenate(ToString(left), ToString(right));
  if (op == "+" && left.is_string()) {
    if (right.is_string() &&
        (left.flavor() == Flavor::kMarkup || right.flavor() == Flavor::kMarkup)) {
      return Concatenate(EscapeHtml(left), EscapeHtml(right), Flavor::kMarkup);
    }
    return Concatenate(left, right);
  }
  if (op == "+" && left.is_list()) {
    List items = left.list();
    items.insert(items.end(), right.list().begin(), right.list().end());
    return Value(std::move(items), left.flavor());
  }
  if (op == "*" && IsSequence(left)) return Repeat(left, right.integer());
  if (op == "*" && IsSequence(right)) return Repeat(right, left.integer());
  if (op == "%" && left.is_string()) {
    SpendOnBytes(left.view().size());
    return PercentFormat(left.text(),
                         right.flavor() == Flavor::kTuple ? right.list() : List{right});
  }
  if (left.is_integral() && right.is_integral() && op != "/" &&
      (op != "**" || right.integer() >= 0)) {
    return Value::Integer(Narrow(CalculateIntegers(op, left.integer(), right.integer())));
  }
  return CalculateFloats(op, left.number(), right.number());
}

Value Iterate(const Value& value) {
  if (value.is_list()) return value;
  List items;
  if (value.is_dict()) {
    for (const auto& [key, item] : value.dict().entries()) items.push_back(key);
  } else if (value.is_string()) {
    for (size_t begin = 0, end = 0; begin < value.view().size(); begin = end) {
      end = Advance(value.view(), begin, 1);
      items.emplace_back(value.text().Slice(begin, end));
    }
  } else if (value.is_defined()) {
    value.FailExpecting("a list, a mapping or a string");
  }
  return Value(std::move(items));
}

int64_t Length(const Value& value) {
  if (value.is_string()) return CountCharacters(value.view());
  return value.is_dict() ? std::ssize(value.dict().entries()) : std::ssize(Iterate(value).list());
}

Value GetAttribute(const Value& value, std::string_view name) {
  if (!value.is_defined()) value.FailExpecting("a value with attributes");
  if (std::optional<Value> method = FindMethod(value, name)) return *method;
  if (value.kind() == Value::Kind::kObject) {
    if (Value attribute = value.object().Attribute(name); attribute.is_defined()) return attribute;
  }
  const Value* item = value.is_dict() ? value.dict().Find(name) : nullptr;
  return item != nullptr ? *item : Missing(name);
}

Value GetItem(const Value& value, const Value& key) {
  if (!value.is_defined()) value.FailExpecting("a value with items");
  if (const Value* item = value.is_dict() ? value.dict().Find(key) : nullptr) return *item;
  if (key.is_string()) return GetAttribute(value, key.view());
  if (IsSequence(value) && key.is_integral()) {
    const int64_t size = Length(value);
    const int64_t index = key.integer() + (key.integer() < 0 ? size : 0);
    if (index >= 0 && index < size) {
      return value.is_list() ? value.list()[index] : Substring(value.text(), index, 1);
    }
  }
  return Missing(Repr(key).view());
}

Value GetSlice(const Value& value, const Value& start, const Value& stop, const Value& step) {
  if (!IsSequence(value)) value.FailExpecting("a list or a string to slice");
  const Selection selection = Select(Length(value), start, stop, step);
  if (value.is_string() && selection.step == 1) {
    return Substring(value.text(), selection.first, selection.count);
  }
  const Value all = Iterate(value);
  List items;
  for (int64_t i = 0; i < selection.count; ++i) {
    items.push_back(all.list()[selection.first + i * selection.step]);
  }
  return value.is_string() ? Join(items, {}) : Value(std::move(items), value.flavor());
}

}  // namespace ridge::jinja
