#pragma once

#include <optional>
#include <vector>

#include "base/units.h"

namespace ridge {

// By nearest rank, so each is a value that occurred.
struct Percentiles {
  Seconds p50{};
  Seconds p99{};
};

// Empty if there are no values.
std::optional<Percentiles> PercentilesOf(std::vector<Seconds> values);

}  // namespace ridge
