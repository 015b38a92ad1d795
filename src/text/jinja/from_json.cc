#include "text/jinja/from_json.h"

#include <nlohmann/json.hpp>

#include "text/jinja/limits.h"

namespace ridge::jinja {
namespace {

// Takes the parser's events, since nlohmann's own ordered tree is quadratic in an object's keys.
class Builder : public nlohmann::json_sax<nlohmann::json> {
 public:
  explicit Builder(bool marked) : marked_(marked) {}

  const Value& result() const { return open_.front().front(); }

  bool null() override { return Add(Value::None()); }
  bool boolean(bool value) override { return Add(Value::Bool(value)); }
  bool number_integer(int64_t value) override { return Add(Value::Integer(value)); }
  bool number_unsigned(uint64_t value) override {
    return Add(value <= INT64_MAX ? Value::Integer(value) : Value::Float(value));
  }
  bool number_float(double value, const std::string&) override { return Add(Value::Float(value)); }
  bool string(std::string& value) override { return Add(Value::String(value, marked_)); }
  bool key(std::string& value) override { return string(value); }
  bool binary(binary_t&) override { return false; }

  bool start_array(size_t) override { return Open(); }
  bool end_array() override { return Add(Value(Close())); }

  bool start_object(size_t) override { return Open(); }
  bool end_object() override {
    const List parts = Close();
    Dict dict;
    for (size_t i = 0; i < parts.size(); i += 2) dict.Set(parts[i], parts[i + 1]);
    return Add(Value(std::move(dict)));
  }

  bool parse_error(size_t, const std::string&, const nlohmann::json::exception& error) override {
    Fail("malformed JSON ({:.300})", error.what());
  }

 private:
  bool Add(Value value) {
    open_.back().push_back(std::move(value));
    return true;
  }

  bool Open() {
    if (open_.size() > kMaxNesting) Fail("JSON nests deeper than the limit of {}", kMaxNesting);
    open_.emplace_back();
    return true;
  }

  List Close() {
    List items = std::move(open_.back());
    open_.pop_back();
    return items;
  }

  bool marked_;
  std::vector<List> open_{1};  // The document, then each array or object that is open in it.
};

}  // namespace

Value FromJson(std::string_view json, bool marked) {
  Builder builder(marked);
  nlohmann::json::sax_parse(json, &builder);
  return builder.result();
}

}  // namespace ridge::jinja
