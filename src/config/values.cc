#include "config/values.h"

#include <arpa/inet.h>
#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>
#include <vector>

#include "base/ascii.h"
#include "base/error.h"
#include "base/home.h"
#include "base/quote.h"
#include "config/settings.h"

namespace ridge {
namespace {

Error Unreadable(std::string_view text, std::string_view problem) {
  return {ErrorCode::kInvalidArgument, "{} {}", Quoted(text), problem};
}

// How many letters must be added, dropped, changed or swapped with a neighbour.
size_t EditDistance(std::string_view a, std::string_view b) {
  std::vector<std::vector<size_t>> cost(a.size() + 1, std::vector<size_t>(b.size() + 1));
  std::iota(cost[0].begin(), cost[0].end(), 0);
  for (size_t i = 1; i <= a.size(); ++i) {
    cost[i][0] = i;
    for (size_t j = 1; j <= b.size(); ++j) {
      cost[i][j] = std::min({cost[i - 1][j] + 1, cost[i][j - 1] + 1,
                             cost[i - 1][j - 1] + (a[i - 1] == b[j - 1] ? 0 : 1)});
      if (i > 1 && j > 1 && a[i - 1] == b[j - 2] && a[i - 2] == b[j - 1]) {
        cost[i][j] = std::min(cost[i][j], cost[i - 2][j - 2] + 1);
      }
    }
  }
  return cost.back().back();
}

std::string Suggestion(std::string_view typed, std::span<const std::string_view> words) {
  const std::optional<std::string_view> nearest = Nearest(typed, words);
  return nearest ? fmt::format(" (did you mean \"{}\"?)", *nearest) : "";
}

struct Unit {
  std::string_view name;
  double scale;
};

// A number and one of `units`, perhaps with a space between.
double ParseQuantity(std::string_view text, std::span<const Unit> units, std::string_view forms) {
  const size_t split = std::min(text.find_first_not_of("-.0123456789"), text.size());
  const std::optional<double> number = ToNumber<double>(text.substr(0, split));
  const std::string name = Lowered(Trimmed(text.substr(split)));
  if (number && name.empty()) throw Unreadable(text, fmt::format("has no unit; write {}", forms));
  const auto unit = std::ranges::find(units, name, &Unit::name);
  if (!number || unit == units.end()) throw Unreadable(text, fmt::format("is not {}", forms));
  return *number * unit->scale;
}

bool IsHost(std::string_view host) {
  in6_addr parsed{};
  if (host.starts_with('[') && host.ends_with(']')) {
    const std::string_view inner = host.substr(1, host.size() - 2);
    const std::string address(inner.substr(0, inner.find('%')));  // Without the zone.
    return IsWord(inner, ":.%-_") && inet_pton(AF_INET6, address.c_str(), &parsed) == 1;
  }
  if (host.find_first_not_of(".0123456789") == std::string_view::npos) {
    return inet_pton(AF_INET, std::string(host).c_str(), &parsed) == 1;
  }
  return IsWord(host, "-_.") && IsWord(host.substr(0, 1), "") && host.size() <= 253 &&
         host.find("..") == std::string_view::npos;
}

}  // namespace

std::optional<std::string_view> Nearest(std::string_view typed,
                                        std::span<const std::string_view> words) {
  const std::string lowered = Lowered(typed);
  std::optional<std::string_view> nearest;
  size_t least = SIZE_MAX;
  for (const std::string_view word : words) {
    const size_t distance = EditDistance(lowered, word);
    const bool overlaps = lowered.find(word) != std::string::npos ||
                          (lowered.size() >= 3 && word.find(lowered) != std::string_view::npos);
    if (distance < least && (overlaps || 2 * distance <= word.size())) {
      nearest = word;
      least = distance;
    }
  }
  return nearest;
}

size_t ParseChoice(std::string_view text, std::span<const std::string_view> names) {
  const auto found = std::ranges::find(names, Lowered(text));
  if (found != names.end()) return found - names.begin();
  throw Unreadable(text, fmt::format("is not valid{}; use one of: {}", Suggestion(text, names),
                                     fmt::join(names, ", ")));
}

bool ParseFlag(std::string_view text) {
  constexpr std::array<std::string_view, 6> kNames = {"true", "false", "yes", "no", "on", "off"};
  return ParseChoice(text, kNames) % 2 == 0;
}

int ParseCount(std::string_view text, int max) {
  const int count = ToNumber<int>(text).value_or(0);
  if (count < 1 || count > max)
    throw Unreadable(text, fmt::format("is not a whole number from 1 to {}", max));
  return count;
}

Seconds ParseDuration(std::string_view text) {
  constexpr Unit kUnits[] = {{"us", 1e-6}, {"ms", 1e-3}, {"s", 1},
                             {"m", 60},    {"min", 60},  {"h", 3600}};
  const Seconds duration(ParseQuantity(text, kUnits, "a duration such as 25ms, 1.5s or 2min"));
  if (duration <= Seconds(0) || duration > std::chrono::hours(24)) {
    throw Unreadable(text, "is out of range; give more than 0s and at most 24h");
  }
  return duration;
}

size_t ParseSize(std::string_view text) {
  constexpr Unit kUnits[] = {{"b", 1},  //
                             {"k", 1e3},  {"kb", 1e3},  {"ki", 0x1p10}, {"kib", 0x1p10},
                             {"m", 1e6},  {"mb", 1e6},  {"mi", 0x1p20}, {"mib", 0x1p20},
                             {"g", 1e9},  {"gb", 1e9},  {"gi", 0x1p30}, {"gib", 0x1p30},
                             {"t", 1e12}, {"tb", 1e12}, {"ti", 0x1p40}, {"tib", 0x1p40}};
  const double bytes = ParseQuantity(text, kUnits, "a size such as 8GiB, 8 GB or 512Mi");
  if (bytes < 1 || bytes > 0x1p50) throw Unreadable(text, "is out of range; give 1B to 1024TiB");
  return static_cast<size_t>(std::round(bytes));
}

double ParseByteRate(std::string_view text) {
  constexpr Unit kUnits[] = {{"mb/s", 1e6},     {"gb/s", 1e9},     {"tb/s", 1e12},   {"pb/s", 1e15},
                             {"mib/s", 0x1p20}, {"gib/s", 0x1p30}, {"tib/s", 0x1p40}};
  if (text.ends_with("b/s") && text != Lowered(text)) {
    throw Unreadable(text, "reads as bits a second; give bytes, such as 50GB/s for 400Gb/s");
  }
  const double rate = ParseQuantity(text, kUnits, "a rate in bytes such as 50GB/s or 4.8 TB/s");
  if (rate < 1e6 || rate > 1e18) throw Unreadable(text, "is out of range; give 1MB/s to 1000PB/s");
  return rate;
}

double ParseAmount(std::string_view text) {
  const double amount = ToNumber<double>(text).value_or(0);
  if (!(amount >= 1e-6 && amount <= 1e9)) {
    throw Unreadable(text, "is not a number from 0.000001 to 1000000000, with no unit");
  }
  return amount;
}

std::string ParseFolder(const std::string& text, const std::filesystem::path& base) {
  return (base / ExpandHome(text)).lexically_normal().string();
}

Device ParseDevice(std::string_view text) {
  const std::string name = Lowered(text);
  if (name == "auto") return {};
  if (name == "cpu") return {.kind = Device::Kind::kCpu};
  if (name == "cuda") return {.kind = Device::Kind::kCuda};
  if (constexpr std::string_view kPrefix = "cuda:"; name.starts_with(kPrefix)) {
    if (const auto index = ToNumber<uint8_t>(name.substr(kPrefix.size()))) {
      return {.kind = Device::Kind::kCuda, .index = *index};
    }
  }
  // By its letters "gpu" is nearest to "cpu", which is not what was meant.
  constexpr std::array<std::string_view, 3> kExamples = {"auto", "cpu", "cuda:0"};
  throw Unreadable(text,
                   fmt::format("is not a device{}; use auto, cpu or cuda:N, with N from 0 to 255",
                               Suggestion(name.starts_with("gpu") ? "cuda" : name, kExamples)));
}

void CheckWorkerName(std::string_view name) {
  if (!IsWord(name, "-_.") || !IsWord(name.substr(0, 1), "") || name.size() > 253) {
    throw Unreadable(name,
                     "is not a worker name; use up to 253 letters, digits, '-', '_' and '.', "
                     "starting with a letter or a digit");
  }
}

void CheckAddress(std::string_view host_and_port) {
  const size_t colon = host_and_port.rfind(':');
  if (colon == std::string_view::npos || !IsHost(host_and_port.substr(0, colon))) {
    throw Unreadable(host_and_port,
                     "is not an address; write HOST:PORT, such as \"127.0.0.1:50051\", "
                     "\"[::1]:50051\" or, for every interface, \"0.0.0.0:50051\"");
  }
  if (!ToNumber<uint16_t>(host_and_port.substr(colon + 1))) {
    throw Unreadable(host_and_port, "has a bad port; use 1 to 65535, or 0 for any free port");
  }
}

std::string Name(const Device& device) {
  if (device.kind == Device::Kind::kCuda) return fmt::format("cuda:{}", device.index);
  return device.kind == Device::Kind::kCpu ? "cpu" : "auto";
}

}  // namespace ridge
