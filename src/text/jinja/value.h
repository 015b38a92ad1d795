// The values that templates work on, with Python's meanings. All but objects are immutable, as in
// the sandbox that transformers renders in, so copies are cheap and any thread may read them.
#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <unordered_map>
#include <utility>
#include <vector>

#include "text/marked_text.h"

namespace ridge::jinja {

class Dict;
class Object;
class Value;
using List = std::vector<Value>;

class Value {
 public:
  enum class Kind : uint8_t {
    kUndefined,
    kNone,
    kBool,
    kInteger,
    kFloat,
    kString,
    kList,
    kDict,
    kObject,
  };

  // Python types that differ from a string or a list in one way each.
  enum class Flavor : uint8_t {
    kPlain,
    kMarkup,     // A string that HTML-escapes what is added to it.
    kTuple,      // A list that prints in round brackets.
    kGenerator,  // A list that is true even when empty.
  };

  Value() = default;
  static Value Undefined(std::string reason);
  static Value None();
  static Value Bool(bool value);
  static Value Integer(int64_t value);
  static Value Float(double value);
  static Value String(std::string_view text, bool marked = false);
  explicit Value(MarkedText text, Flavor flavor = Flavor::kPlain);
  explicit Value(List items, Flavor flavor = Flavor::kPlain);
  explicit Value(Dict entries);
  // `holds`: the deepest value that the object keeps alive.
  Value(std::shared_ptr<Object> object, const Value& holds);

  Kind kind() const { return kind_; }
  Flavor flavor() const { return flavor_; }
  bool is_defined() const { return kind_ != Kind::kUndefined; }
  bool is_nothing() const { return !is_defined() || kind_ == Kind::kNone; }
  bool is_integral() const { return kind_ == Kind::kBool || kind_ == Kind::kInteger; }
  bool is_number() const { return is_integral() || kind_ == Kind::kFloat; }
  bool is_string() const { return kind_ == Kind::kString; }
  bool is_list() const { return kind_ == Kind::kList; }
  bool is_dict() const { return kind_ == Kind::kDict; }
  bool truthy() const;

  // Each fails, naming what it found, if the value is of another kind.
  int64_t integer() const;
  double number() const;
  const MarkedText& text() const;
  std::string_view view() const { return text().view(); }
  const List& list() const;
  const Dict& dict() const;
  Object& object() const;

  [[noreturn]] void FailExpecting(std::string_view wanted) const;

  const Value& Or(const Value& fallback) const { return is_nothing() ? fallback : *this; }

  // Whether both are one and the same list, mapping, string or object.
  bool SharesWith(const Value& other) const { return shared_ && shared_ == other.shared_; }

 private:
  explicit Value(Kind kind) : kind_(kind) {}
  void Hold(const Value& part);

  Kind kind_ = Kind::kUndefined;
  Flavor flavor_ = Flavor::kPlain;
  uint16_t depth_ = 0;  // Bounded, so that recursion over a value is too.
  union {
    int64_t integer_ = 0;
    double float_;
  };
  std::shared_ptr<void> shared_;
};

// A mapping in the order of insertion. Keys are strings, integers or none.
class Dict {
 public:
  using Entry = std::pair<Value, Value>;

  void Set(const Value& key, Value value);
  void Set(std::string_view key, Value value) { Set(Value::String(key), std::move(value)); }

  const Value* Find(const Value& key) const;
  const Value* Find(std::string_view key) const;

  std::span<const Entry> entries() const { return entries_; }

 private:
  const Value* Lookup(const std::string& index_key) const;

  std::vector<Entry> entries_;
  std::unordered_map<std::string, size_t> index_;
};

struct Arguments {
  List positional;
  std::vector<std::pair<std::string, Value>> named;

  // One value for each parameter, in order: undefined if it was not given.
  template <typename... Names>
  std::array<Value, sizeof...(Names)> Bind(Names... parameters) const {
    std::array<Value, sizeof...(Names)> values;
    BindInto(std::array<std::string_view, sizeof...(Names)>{parameters...}, values);
    return values;
  }
  void BindInto(std::span<const std::string_view> parameters, std::span<Value> values) const;
};

// A function, a namespace or a loop. It belongs to one rendering.
class Object {
 public:
  virtual ~Object() = default;
  virtual Value Attribute(std::string_view name) const;
  virtual void SetAttribute(std::string_view name, const Value& value);
  virtual Value Call(const Arguments& arguments) const;
};

Value MakeFunction(std::function<Value(const Arguments&)> function, const Value& holds = {});

}  // namespace ridge::jinja
