#pragma once

#include <chrono>
#include <cstddef>
#include <string>

namespace ridge {

using Seconds = std::chrono::duration<double>;
using Milliseconds = std::chrono::duration<double, std::milli>;
using Time = std::chrono::time_point<std::chrono::steady_clock, Seconds>;

// Only code that does I/O calls this. The rest is handed the time.
inline Time Now() { return std::chrono::steady_clock::now(); }

inline constexpr size_t kKiB = size_t{1} << 10;
inline constexpr size_t kMiB = size_t{1} << 20;
inline constexpr size_t kGiB = size_t{1} << 30;

template <typename T>
constexpr T CeilDiv(T value, T divisor) {
  return (value + divisor - 1) / divisor;
}

// For people: "1.5 GiB", "12.3 ms".
std::string FormatBytes(size_t bytes);
std::string FormatDuration(Seconds duration);

}  // namespace ridge
