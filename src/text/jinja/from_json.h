#pragma once

#include <string_view>

#include "text/jinja/value.h"

namespace ridge::jinja {

// Keeps the order of keys. `marked`: its strings, keys included, come from a request.
// Throws kInvalidArgument if `json` is malformed or nests too deeply.
Value FromJson(std::string_view json, bool marked = false);

}  // namespace ridge::jinja
