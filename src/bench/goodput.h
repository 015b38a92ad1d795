// Goodput is the highest request rate at which 90% of the requests in each tenth by prompt length
// meet both latency targets.
#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "bench/load.h"
#include "protocol/policy.h"
#include "roofline/cost_model.h"

namespace ridge::bench {

inline constexpr double kRequiredAttainment = 0.9;

// How one run's timed requests did. One that was refused or failed is a miss.
struct Attainment {
  int judged = 0;
  int met = 0;
  int out_of_reach = 0;    // No idle worker could serve these in time, so they are not judged.
  double worst_tenth = 0;  // The share that met the targets.

  bool passes() const { return worst_tenth >= kRequiredAttainment; }
};

// With no `workers`, every request is judged.
Attainment AttainmentOf(const Run& run, const Slo& slo, const std::vector<CostModel>& workers);

// Finds, to within 5%, the smallest time scale at which a load passes, between 1/64 and 16 times
// `first`. Each call of `passes` that returns true has a smaller scale than any such call before.
struct SearchResult {
  std::optional<double> passed;  // Empty if even the slowest load missed.
  std::optional<double> missed;  // The largest that did. Empty if even the fastest load passed.
};
SearchResult SearchTimeScale(double first, const std::function<bool(double scale)>& passes);

}  // namespace ridge::bench
