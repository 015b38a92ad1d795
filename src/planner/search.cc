#include "planner/search.h"

#include <spdlog/spdlog.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <random>
#include <span>
#include <utility>

#include "planner/bound.h"
#include "trace/workload.h"

namespace ridge::planner {
namespace {

constexpr size_t kSliceRequestsPerDevice = 400;
constexpr size_t kLeastSliceRequests = 2000;

struct Round {
  SearchSteps steps;
  double margin = 1;  // A candidate stays in if it passes at this many times the best time scale.
};
constexpr Round kOnSlice{.steps = {.first = 1.2, .resolution = 1.03}, .margin = 1.08};
constexpr Round kOnWhole{.steps = {.first = 1.06, .resolution = 1.015}, .margin = 1 / 1.015};

// How many role assignments are bounded, how many of those simulated on the slice, and how many of
// those on the whole trace.
constexpr size_t kMostBounded = 256;
constexpr size_t kMostSimulated = 12;
constexpr size_t kMostFinalists = 3;

// The stretch in which requests come fastest, since that is where a run misses.
Trace BusiestSlice(const Trace& trace, int devices) {
  const size_t size =
      std::min(trace.size(), std::max(kLeastSliceRequests, kSliceRequestsPerDevice * devices));
  const auto span = [&](size_t at) { return trace[at + size - 1].arrival - trace[at].arrival; };
  size_t best = 0;
  for (size_t at = 1; at + size <= trace.size(); ++at) {
    if (span(at) < span(best)) best = at;
  }
  const auto slice = std::span(trace).subspan(best, size);
  return {slice.begin(), slice.end()};
}

void AddGroup(Scenario& scenario, Group group, int count, Role role) {
  group.devices.count = count;
  group.devices.role = role;
  if (count > 0) scenario.groups.push_back(std::move(group));
}

// Each of `partial`, extended in each way of dividing `group`.
std::vector<Scenario> Extended(const std::vector<Scenario>& partial, const Group& group) {
  const FleetEntry& devices = group.devices;
  const bool free = devices.role == Role::kAuto;
  const int least = devices.role == Role::kPrefill ? devices.count : 0;
  std::vector<Scenario> extended;
  for (const Scenario& start : partial) {
    for (int prefill = least; prefill <= (free ? devices.count : least); ++prefill) {
      Scenario& scenario = extended.emplace_back(start);
      AddGroup(scenario, group, prefill, Role::kPrefill);
      AddGroup(scenario, group, devices.count - prefill, Role::kDecode);
    }
  }
  if (extended.size() <= kMostBounded) return extended;
  std::vector<Scenario> sample;
  std::ranges::sample(extended, std::back_inserter(sample), kMostBounded, std::mt19937());
  return sample;
}

bool HasRole(const Scenario& scenario, Role role) {
  return std::ranges::any_of(scenario.groups,
                             [&](const Group& group) { return group.devices.role == role; });
}

// The best peak comes first. A candidate that is not within the margin is dropped after one run.
std::vector<Peak> Contest(const std::vector<Scenario>& candidates, const Trace& trace,
                          double first_scale, const Round& round) {
  std::vector<Peak> peaks;
  for (const Scenario& scenario : candidates) {
    const double to_beat = peaks.empty() ? INFINITY : peaks.front().time_scale * round.margin;
    std::optional<Peak> peak;
    bool beaten = false;
    const auto passes = [&](double scale) {
      if (beaten) return false;
      Simulation simulation = Simulate(scenario, trace, scale, Until::kLost);
      const bool passed = simulation.attainment.passes();
      spdlog::info("{} on {}: {} requests at {:.4g} a second {}", Name(scenario.placement.policy),
                   Describe(scenario), trace.size(), ArrivalRate(trace) / scale,
                   passed ? "pass" : "miss");
      if (passed) peak = {.scenario = scenario, .time_scale = scale, .simulation = simulation};
      beaten = !passed && scale >= to_beat;
      return passed;
    };
    const SearchResult result =
        SearchTimeScale(peaks.empty() ? first_scale : to_beat, passes, round.steps);
    if (!peak) continue;
    peak->at_least = !result.missed;
    peaks.push_back(*std::move(peak));
    std::ranges::stable_sort(peaks, {}, &Peak::time_scale);
  }
  return peaks;
}

}  // namespace

std::vector<Scenario> RoleAssignments(const Scenario& scenario, const Trace& trace) {
  std::vector<Scenario> all = {scenario};
  all.front().groups.clear();
  for (const Group& group : scenario.groups) all = Extended(all, group);

  const Trace slice = BusiestSlice(trace, scenario.devices());
  std::multimap<double, Scenario> by_bound;
  for (const Scenario& assigned : all) {
    if (HasRole(assigned, Role::kPrefill) && HasRole(assigned, Role::kDecode)) {
      by_bound.emplace(BoundOf(assigned, slice).time_scale, assigned);
    }
  }
  std::vector<Scenario> promising;
  for (auto& [time_scale, assigned] : by_bound) {
    if (promising.size() == kMostSimulated || (!promising.empty() && std::isinf(time_scale))) break;
    promising.push_back(std::move(assigned));
  }
  return promising;
}

std::optional<Peak> FindPeak(std::vector<Scenario> candidates, const Trace& trace,
                             double first_scale) {
  if (candidates.empty()) return std::nullopt;
  const Trace slice = BusiestSlice(trace, candidates.front().devices());
  if (slice.size() < trace.size()) {
    const std::vector<Peak> heats = Contest(candidates, slice, first_scale, kOnSlice);
    if (!heats.empty()) {
      const double best = heats.front().time_scale;
      first_scale = std::max(first_scale, best);
      candidates.clear();
      for (const Peak& heat : heats) {
        if (heat.time_scale <= best * kOnSlice.margin) candidates.push_back(heat.scenario);
      }
    }
    candidates.resize(std::min(candidates.size(), kMostFinalists));
  }
  std::vector<Peak> peaks = Contest(candidates, trace, first_scale, kOnWhole);
  if (peaks.empty()) return std::nullopt;
  return std::move(peaks.front());
}

}  // namespace ridge::planner
