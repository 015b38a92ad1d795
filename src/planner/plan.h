// A whole plan: each policy's goodput on one fleet, beside the bound.
#pragma once

#include <array>
#include <optional>
#include <string>

#include "planner/bound.h"
#include "planner/search.h"

namespace ridge::planner {

struct PolicyPlan {
  double goodput = 0;        // Requests a second; 0 without a peak.
  std::optional<Peak> peak;  // Empty if no run passed, or the policy cannot run on this fleet.
  std::optional<Simulation> at_rate;  // With a peak, if a rate was asked for.

  // For a million output tokens at that goodput, if every device has a price, or a rated power.
  std::optional<double> dollars;
  std::optional<double> joules;
};

struct Plan {
  Scenario scenario;
  int requests = 0;
  int too_long = 0;      // Left out, being beyond the model's context or every pool.
  int out_of_reach = 0;  // Played but not judged.
  std::optional<double> rate;

  double bound_rps = 0;
  std::vector<PerLimit> scarcity;
  std::array<PolicyPlan, kPolicyNames.size()> policies;

  const PolicyPlan& of(Policy policy) const { return policies[static_cast<size_t>(policy)]; }
};

// Logs its progress, and takes a thread for each policy. Throws, saying why, if the fleet can serve
// no request in time or the trace is too short to load it.
Plan MakePlan(const Scenario& scenario, Trace trace, std::optional<double> rate);

}  // namespace ridge::planner
