// The two tables behind ApplyFilter.
#pragma once

#include <map>
#include <string_view>

#include "text/jinja/value.h"

namespace ridge::jinja {

using Filters = std::map<std::string_view, Value (*)(const Value& input, const Arguments&)>;

const Filters& ScalarFilters();
const Filters& SequenceFilters();

}  // namespace ridge::jinja
