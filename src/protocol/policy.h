// What an operator tells the scheduler about placement.
#pragma once

#include <array>
#include <optional>
#include <string_view>

#include "base/units.h"

namespace ridge {

enum class Role { kAuto, kPrefill, kDecode };
enum class Policy { kRoofline, kColocated, kSplit };
enum class Objective { kGoodput, kLatency };

// The spellings in YAML, flags and replies, in the order of each enum.
inline constexpr std::array<std::string_view, 3> kRoleNames = {"auto", "prefill", "decode"};
inline constexpr std::array<std::string_view, 3> kPolicyNames = {"roofline", "colocated", "split"};
inline constexpr std::array<std::string_view, 2> kObjectiveNames = {"goodput", "latency"};

constexpr std::string_view Name(Role role) { return kRoleNames[static_cast<int>(role)]; }
constexpr std::string_view Name(Policy policy) { return kPolicyNames[static_cast<int>(policy)]; }
constexpr std::string_view Name(Objective objective) {
  return kObjectiveNames[static_cast<int>(objective)];
}

// Latency targets. One that is not given follows from the measured devices.
struct Slo {
  std::optional<Seconds> ttft;  // Time to the first token.
  std::optional<Seconds> tpot;  // Mean time for each later token.
};

struct PlacementSettings {
  Policy policy = Policy::kRoofline;
  Objective objective = Objective::kGoodput;
  Slo slo;
  int max_queue = 4096;   // Requests that may wait for a worker.
  bool allow_tcp = true;  // If false, a link that falls to TCP is an error and is never chosen.
  bool mixed_precision = false;  // Whether workers may differ in their Precision.
};

}  // namespace ridge
