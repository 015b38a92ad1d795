#include "base/units.h"

#include <fmt/core.h>

#include <array>

namespace ridge {

std::string FormatBytes(size_t bytes) {
  if (bytes < kKiB) return fmt::format("{} B", bytes);
  constexpr std::array kUnits = {"KiB", "MiB", "GiB", "TiB"};
  double value = static_cast<double>(bytes) / kKiB;
  size_t unit = 0;
  for (; value >= kKiB && unit + 1 < kUnits.size(); ++unit) value /= kKiB;
  return fmt::format("{:.1f} {}", value, kUnits[unit]);
}

std::string FormatDuration(Seconds duration) {
  if (duration >= Seconds(1)) return fmt::format("{:.2f} s", duration.count());
  return fmt::format("{:.1f} ms", Milliseconds(duration).count());
}

}  // namespace ridge
