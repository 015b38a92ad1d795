// Python's operators, and Jinja's rules for looking inside a value.
#pragma once

#include <cstdint>
#include <string_view>

#include "text/jinja/value.h"

namespace ridge::jinja {

bool Equal(const Value& left, const Value& right);
bool Less(const Value& left, const Value& right);
bool Contains(const Value& container, const Value& item);

// `op` is one of == != < <= > >= `in` and `not in`.
bool Compare(std::string_view op, const Value& left, const Value& right);

// `op` is one of + - * / // % ** and ~.
Value Calculate(std::string_view op, const Value& left, const Value& right);

// The list that a for loop walks: items, keys or characters.
Value Iterate(const Value& value);
int64_t Length(const Value& value);

// `value.name` prefers a method to a key, and `value[key]` a key to a method.
Value GetAttribute(const Value& value, std::string_view name);
Value GetItem(const Value& value, const Value& key);
Value GetSlice(const Value& value, const Value& start, const Value& stop, const Value& step);

}  // namespace ridge::jinja
