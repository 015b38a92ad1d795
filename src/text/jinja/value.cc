#include "text/jinja/value.h"

#include <algorithm>
#include <optional>

#include "text/jinja/limits.h"

namespace ridge::jinja {
namespace {

// What an allocation costs beside its contents.
constexpr size_t kStepsPerAllocation = 3;

std::string StringKey(std::string_view text) {
  SpendOnBytes(text.size());
  return std::string(text) += 's';
}

std::optional<std::string> IndexKey(const Value& key) {
  if (key.is_string()) return StringKey(key.view());
  if (key.is_integral()) return std::to_string(key.integer());
  if (key.kind() == Value::Kind::kNone) return "";
  return std::nullopt;
}

class Function : public Object {
 public:
  explicit Function(std::function<Value(const Arguments&)> body) : body_(std::move(body)) {}
  Value Call(const Arguments& arguments) const override { return body_(arguments); }

 private:
  std::function<Value(const Arguments&)> body_;
};

}  // namespace

Value Value::Undefined(std::string reason) {
  Value result;
  result.shared_ = std::make_shared<std::string>(std::move(reason));
  return result;
}

Value Value::None() { return Value(Kind::kNone); }

Value Value::Bool(bool value) {
  Value result(Kind::kBool);
  result.integer_ = value;
  return result;
}

Value Value::Integer(int64_t value) {
  Value result(Kind::kInteger);
  result.integer_ = value;
  return result;
}

Value Value::Float(double value) {
  Value result(Kind::kFloat);
  result.float_ = value;
  return result;
}

Value Value::String(std::string_view text, bool marked) {
  return Value(MarkedText(std::string(text), marked));
}

Value::Value(MarkedText text, Flavor flavor) : kind_(Kind::kString), flavor_(flavor) {
  CheckTextSize(text.size());
  Spend(kStepsPerAllocation + (text.size() + text.marks().size_bytes()) / kBytesPerStep);
  shared_ = std::make_shared<MarkedText>(std::move(text));
}

Value::Value(List items, Flavor flavor) : kind_(Kind::kList), flavor_(flavor) {
  Spend(kStepsPerAllocation + items.size());
  for (const Value& item : items) Hold(item);
  shared_ = std::make_shared<List>(std::move(items));
}

Value::Value(Dict entries) : kind_(Kind::kDict) {
  Spend(kStepsPerAllocation * (1 + entries.entries().size()));
  for (const auto& [key, value] : entries.entries()) Hold(value);
  shared_ = std::make_shared<Dict>(std::move(entries));
}

Value::Value(std::shared_ptr<Object> object, const Value& holds)
    : kind_(Kind::kObject), shared_(std::move(object)) {
  Spend(kStepsPerAllocation);
  Hold(holds);
}

void Value::Hold(const Value& part) {
  if (part.depth_ == kMaxNesting) Fail("a value nests deeper than the limit of {}", kMaxNesting);
  depth_ = std::max<uint16_t>(depth_, part.depth_ + 1);
}

bool Value::truthy() const {
  if (is_number()) return number() != 0;
  if (is_string()) return !view().empty();
  if (is_list()) return flavor_ == Flavor::kGenerator || !list().empty();
  if (is_dict()) return !dict().entries().empty();
  return kind_ == Kind::kObject;
}

int64_t Value::integer() const {
  if (!is_integral()) FailExpecting("an integer");
  return integer_;
}

double Value::number() const {
  if (!is_number()) FailExpecting("a number");
  return is_integral() ? static_cast<double>(integer_) : float_;
}

const MarkedText& Value::text() const {
  if (!is_string()) FailExpecting("a string");
  return *static_cast<const MarkedText*>(shared_.get());
}

const List& Value::list() const {
  if (!is_list()) FailExpecting("a list");
  return *static_cast<const List*>(shared_.get());
}

const Dict& Value::dict() const {
  if (!is_dict()) FailExpecting("a mapping");
  return *static_cast<const Dict*>(shared_.get());
}

Object& Value::object() const {
  if (kind_ != Kind::kObject) FailExpecting("a function or a namespace");
  return *static_cast<Object*>(shared_.get());
}

void Value::FailExpecting(std::string_view wanted) const {
  static constexpr std::array kNames = {"nothing",  "none",   "a boolean", "an integer", "a float",
                                        "a string", "a list", "a mapping", "an object"};
  if (!is_defined() && shared_) Fail("{}", *static_cast<const std::string*>(shared_.get()));
  Fail("expected {}, found {}", wanted, kNames[static_cast<size_t>(kind_)]);
}

void Dict::Set(const Value& key, Value value) {
  std::optional<std::string> index_key = IndexKey(key);
  if (!index_key) key.FailExpecting("a string or an integer as a key");
  const auto [slot, is_new] = index_.try_emplace(*std::move(index_key), entries_.size());
  if (is_new) entries_.emplace_back(key, Value());
  entries_[slot->second].second = std::move(value);
}

const Value* Dict::Find(const Value& key) const {
  const std::optional<std::string> index_key = IndexKey(key);
  return index_key ? Lookup(*index_key) : nullptr;
}

const Value* Dict::Find(std::string_view key) const { return Lookup(StringKey(key)); }

const Value* Dict::Lookup(const std::string& index_key) const {
  const auto found = index_.find(index_key);
  return found == index_.end() ? nullptr : &entries_[found->second].second;
}

void Arguments::BindInto(std::span<const std::string_view> parameters,
                         std::span<Value> values) const {
  if (positional.size() > parameters.size()) {
    Fail("a call has {} arguments, but at most {} are supported", positional.size(),
         parameters.size());
  }
  Spend(parameters.size() * named.size());
  std::ranges::copy(positional, values.begin());
  for (const auto& [name, value] : named) {
    const auto found = std::ranges::find(parameters, name);
    if (found == parameters.end()) Fail("the argument '{}' is not supported", name);
    values[found - parameters.begin()] = value;
  }
}

Value Object::Attribute(std::string_view) const { return {}; }

void Object::SetAttribute(std::string_view name, const Value&) {
  Fail("cannot set '{}': only a namespace's attributes can be set", name);
}

Value Object::Call(const Arguments&) const { Fail("only functions and macros can be called"); }

Value MakeFunction(std::function<Value(const Arguments&)> function, const Value& holds) {
  return Value(std::make_shared<Function>(std::move(function)), holds);
}

}  // namespace ridge::jinja
