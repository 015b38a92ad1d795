#include "planner/plan.h"

#include <algorithm>
#include <future>
#include <utility>

#include "base/error.h"
#include "trace/workload.h"

namespace ridge::planner {
namespace {

// Searches start at this share of the bound.
constexpr double kFirstShareOfBound = 0.7;

Scenario WithoutRoles(Scenario scenario) {
  for (Group& group : scenario.groups) group.devices.role = Role::kAuto;
  return scenario;
}

std::vector<Scenario> CandidatesFor(Policy policy, Scenario scenario, const Trace& trace) {
  scenario.placement.policy = policy;
  if (policy == Policy::kSplit) return RoleAssignments(scenario, trace);
  return {policy == Policy::kColocated ? WithoutRoles(scenario) : scenario};
}

std::optional<double> FleetTotal(const Scenario& scenario,
                                 std::optional<double> DeviceProfile::*each) {
  double total = 0;
  for (const Group& group : scenario.groups) {
    const std::optional<double> value = group.devices.profile.*each;
    if (!value) return std::nullopt;
    total += *value * group.devices.count;
  }
  return total;
}

PolicyPlan PlanPolicy(Policy policy, const Plan& plan, const Trace& trace, double first_scale) {
  const Scenario& scenario = plan.scenario;
  PolicyPlan result{.peak = FindPeak(CandidatesFor(policy, scenario, trace), trace, first_scale)};
  if (!result.peak) return result;
  result.goodput = ArrivalRate(trace) / result.peak->time_scale;
  if (plan.rate) {
    result.at_rate =
        Simulate(result.peak->scenario, trace, ArrivalRate(trace) / *plan.rate, Until::kEnd);
  }

  double tokens = 0;
  for (const TraceRequest& request : trace) tokens += request.output_tokens;
  const double seconds = 1e6 / (result.goodput * tokens / static_cast<double>(trace.size()));
  if (const auto dollars_per_hour = FleetTotal(scenario, &DeviceProfile::dollars_per_hour)) {
    result.dollars = *dollars_per_hour * seconds / 3600;
  }
  if (const auto watts = FleetTotal(scenario, &DeviceProfile::watts)) {
    result.joules = *watts * seconds;
  }
  return result;
}

Error TargetsOutOfReach(const Scenario& scenario, const Trace& trace) {
  const TraceRequest shortest = std::ranges::min(trace, {}, &TraceRequest::input_tokens);
  const auto best = [&](const Work& work) {
    Seconds least = Seconds::max();
    for (const Group& group : scenario.groups) least = std::min(least, group.cost.Predict(work));
    return FormatDuration(least);
  };
  return {
      ErrorCode::kFailedPrecondition,
      "no idle device could serve any request in time: the shortest prompt, of {} tokens, takes "
      "{} to its first token (ttft is {}) and {} for each later one (tpot is {}); raise "
      "placement.slo or use faster devices",
      shortest.input_tokens,
      best(Work::Prompt(shortest.input_tokens, 0)),
      FormatDuration(*scenario.placement.slo.ttft),
      best(ReplyStepWork(shortest)),
      FormatDuration(*scenario.placement.slo.tpot)};
}

}  // namespace

Plan MakePlan(const Scenario& scenario, Trace trace, std::optional<double> rate) {
  Plan plan{.scenario = scenario, .requests = static_cast<int>(trace.size()), .rate = rate};
  const int longest = scenario.longest_context();
  plan.too_long = static_cast<int>(std::erase_if(trace, [&](const TraceRequest& request) {
    return request.input_tokens + request.output_tokens > longest;
  }));
  if (trace.empty()) {
    throw Error(ErrorCode::kFailedPrecondition, "all {} requests are beyond the {} tokens that {}",
                plan.too_long, longest,
                longest == scenario.shape.max_context
                    ? "the model's context holds; use another model"
                    : "the largest KV pool holds; use devices with more memory");
  }
  const Attainment reach = scenario.ScorecardFor(trace).attainment();
  if (reach.judged == 0) throw TargetsOutOfReach(scenario, trace);
  plan.out_of_reach = reach.out_of_reach;

  Bound bound = BoundOf(WithoutRoles(scenario), trace);
  if (bound.time_scale == 0) {
    throw Error(ErrorCode::kInvalidArgument,
                "the {} request(s) judged are too few to load this fleet, or all arrive at once; "
                "give a longer trace, or raise --requests",
                reach.judged);
  }
  plan.bound_rps = ArrivalRate(trace) / bound.time_scale;
  plan.scarcity = std::move(bound.scarcity);

  std::array<std::future<PolicyPlan>, kPolicyNames.size()> searches;
  for (size_t i = 0; i < searches.size(); ++i) {
    searches[i] =
        std::async(std::launch::async, PlanPolicy, static_cast<Policy>(i), std::cref(plan),
                   std::cref(trace), bound.time_scale / kFirstShareOfBound);
  }
  for (size_t i = 0; i < searches.size(); ++i) plan.policies[i] = searches[i].get();
  return plan;
}

}  // namespace ridge::planner
