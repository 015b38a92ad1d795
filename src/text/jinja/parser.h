#pragma once

#include <string_view>

#include "text/jinja/syntax.h"

namespace ridge::jinja {

// `source` must be valid UTF-8. Throws kInvalidArgument, naming the line.
Body Parse(std::string_view source);

}  // namespace ridge::jinja
