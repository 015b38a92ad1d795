#include "goodput/percentiles.h"

#include <algorithm>

namespace ridge {

std::optional<Percentiles> PercentilesOf(std::vector<Seconds> values) {
  if (values.empty()) return std::nullopt;
  const auto at = [&](size_t percent) {
    const auto nth = values.begin() + CeilDiv<size_t>(values.size() * percent, 100) - 1;
    std::nth_element(values.begin(), nth, values.end());
    return *nth;
  };
  return Percentiles{.p50 = at(50), .p99 = at(99)};
}

}  // namespace ridge
