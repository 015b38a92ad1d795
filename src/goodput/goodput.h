// Goodput is the highest request rate at which 90% of the requests in each tenth by prompt length
// meet both latency targets.
#pragma once

#include <array>
#include <functional>
#include <optional>
#include <vector>

#include "protocol/policy.h"
#include "roofline/cost_model.h"
#include "trace/trace.h"

namespace ridge {

inline constexpr int kTenths = 10;
inline constexpr double kRequiredAttainment = 0.9;

// The mean step of a reply that has a device to itself.
Work ReplyStepWork(const TraceRequest& request);

struct ReplyTimes {
  Seconds first_token{};
  std::optional<Seconds> per_token;  // A reply of one token has none.
};

// How one run's requests did. One that was refused or failed is a miss.
struct Attainment {
  int judged = 0;
  int met = 0;
  int out_of_reach = 0;    // No idle worker could serve these in time, so they are not judged.
  double worst_tenth = 0;  // The share that met the targets.

  bool passes() const { return worst_tenth >= kRequiredAttainment; }
};

// Judges one run's requests as they end. One that is never recorded is a miss.
class Scorecard {
 public:
  // With no `workers`, every request is judged.
  Scorecard(const Trace& requests, const Slo& slo, const std::vector<CostModel>& workers);

  // `reply` is empty if the request did not complete.
  void Record(size_t request, const std::optional<ReplyTimes>& reply);

  Attainment attainment() const;

  // Whether the run has missed, whatever becomes of the other requests.
  bool lost() const { return lost_; }

  // Empty for a request that is out of reach.
  std::optional<int> TenthOf(size_t request) const { return tenth_of_[request]; }
  int MustMeet(int tenth) const;

 private:
  struct Tenth {
    int size = 0;
    int met = 0;
    int missed = 0;
  };

  Slo slo_;
  std::vector<std::optional<int>> tenth_of_;
  std::array<Tenth, kTenths> tenths_;
  bool lost_ = false;
};

// As ratios of time scales. The step grows to 2 until a load has passed and another has missed.
struct SearchSteps {
  double first = 2;
  double resolution = 1.05;
};

// Finds the smallest time scale at which a load passes, between 1/64 and 16 times `first`. Each
// call of `passes` that returns true has a smaller scale than any such call before.
struct SearchResult {
  std::optional<double> passed;  // Empty if even the slowest load missed.
  std::optional<double> missed;  // The largest that did. Empty if even the fastest load passed.
};
SearchResult SearchTimeScale(double first, const std::function<bool(double scale)>& passes,
                             const SearchSteps& steps = {});

}  // namespace ridge
