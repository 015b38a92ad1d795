// A model on a fleet that need not exist, and the traffic to judge it by.
#pragma once

#include <string>
#include <vector>

#include "config/settings.h"
#include "engine/engine.h"
#include "goodput/goodput.h"
#include "trace/trace.h"

namespace ridge::planner {

// Like devices with one role, and a worker on each.
struct Group {
  FleetEntry devices;
  CostModel cost;
  EngineOptions engine;
};

struct Scenario {
  ModelShape shape;
  std::vector<Group> groups;
  double link_bytes_per_second = 0;
  PlacementSettings placement;  // With both targets.

  // Throws, saying why, if a target or the fleet is missing, or a device cannot hold the model.
  static Scenario Of(const Settings& settings, const ModelShape& shape);

  int devices() const;

  // The most tokens of prompt and reply that the model and some device's pool can hold.
  int longest_context() const;

  // A fresh one. Roles and policy do not change which requests it judges.
  Scorecard ScorecardFor(const Trace& trace) const;
};

// As in "6 l40s for prefill".
std::string Describe(const Group& group);
std::string Describe(const Scenario& scenario);

}  // namespace ridge::planner
