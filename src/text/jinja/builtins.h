// What a template can use without defining it: Jinja's filters, tests and globals, Python's
// methods, and the functions that transformers adds. An unknown filter or test fails by name.
#pragma once

#include <optional>
#include <string_view>

#include "text/jinja/value.h"

namespace ridge::jinja {

Value ApplyFilter(std::string_view name, const Value& input, const Arguments& arguments);
bool ApplyTest(std::string_view name, const Value& input, const Arguments& arguments);

// The method `name` of a string, list or mapping, bound to it.
std::optional<Value> FindMethod(const Value& receiver, std::string_view name);

// All but `namespace`, whose objects the renderer owns.
std::optional<Value> FindGlobal(std::string_view name);

}  // namespace ridge::jinja
