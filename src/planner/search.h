// Finding a policy's goodput by simulating a trace at many speeds.
#pragma once

#include <optional>
#include <vector>

#include "planner/simulator.h"

namespace ridge::planner {

// The fastest run that passed.
struct Peak {
  Scenario scenario;
  double time_scale = 0;
  bool at_least = false;  // No run missed, so the fleet can take more.
  Simulation simulation;
};

// Ways to give each device whose role is auto a fixed one, with both phases served. The most
// promising for `trace` come first. It is empty if there is no way.
std::vector<Scenario> RoleAssignments(const Scenario& scenario, const Trace& trace);

// The best of `candidates`, to within 1.5%, or empty if each misses even at a sixteenth of the
// speed of `first_scale`. They compete on a slice, and the finalists on the whole trace.
std::optional<Peak> FindPeak(std::vector<Scenario> candidates, const Trace& trace,
                             double first_scale);

}  // namespace ridge::planner
