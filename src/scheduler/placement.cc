#include "scheduler/placement.h"

#include <fmt/core.h>

#include <algorithm>
#include <tuple>
#include <vector>

#include "scheduler/quote.h"

namespace ridge {
namespace {

// Pairs of unlike workers are drawn from this many of the cheapest for each phase.
constexpr size_t kShortlist = 8;

struct Candidate {
  Choice choice;
  bool breaks_role = false;
  bool breaks_policy = false;
  bool misses_target = false;
  Seconds cost{};

  auto rank() const { return std::tie(breaks_role, breaks_policy, misses_target, cost); }
};

Candidate Pair(const Quote& prefill, const Quote& decode, Seconds handoff, const Demand& demand) {
  return {.choice = {.prefill = prefill.worker->id(),
                     .decode = decode.worker->id(),
                     .can_start = prefill.can_start && decode.can_start,
                     .late = prefill.late,
                     .ttft = std::max(prefill.wait, decode.wait) + prefill.time,
                     .tpot = decode.time + handoff / demand.expected_tokens},
          .cost = prefill.cost + handoff + decode.cost};
}

void Shortlist(std::vector<Quote>& quotes) {
  const auto end = quotes.begin() + static_cast<ptrdiff_t>(std::min(kShortlist, quotes.size()));
  std::partial_sort(quotes.begin(), end, quotes.end(),
                    [](const Quote& a, const Quote& b) { return a.cost < b.cost; });
  quotes.erase(end, quotes.end());
}

Seconds BestIdleTime(const std::vector<Quote>& quotes) {
  Seconds best = Seconds::max();
  for (const Quote& quote : quotes) best = std::min(best, quote.idle_time);
  return best;
}

// Every worker paired with itself, and the shortlisted ones with each other.
std::vector<Candidate> Candidates(const Fleet& fleet, const Demand& demand,
                                  const PlacementSettings& settings) {
  std::vector<Candidate> candidates;
  std::vector<Quote> prefills;
  std::vector<Quote> decodes;
  for (const auto& [id, worker] : fleet.workers()) {
    if (!worker.ready || worker.capacity_tokens() < demand.tokens) continue;
    const bool may_prefill = fleet.Serves(worker, Phase::kPrefill);
    const bool may_decode =
        fleet.Serves(worker, Phase::kDecode) && worker.capacity_tokens() >= demand.needed_context;
    const Quote prefill = QuotePrefill(worker, demand, settings.slo, fleet.ready_count());
    const Quote decode = demand.decodes ? QuoteDecode(worker, demand, fleet.ready_count())
                                        : Quote{.worker = &worker, .can_start = true};
    if (may_prefill) prefills.push_back(prefill);
    if (may_decode && demand.decodes) decodes.push_back(decode);
    // A decode worker is its own last resort, for when no prefill worker can hand over to it.
    if (may_decode || (may_prefill && !demand.decodes)) {
      candidates.push_back(Pair(prefill, decode, Seconds::zero(), demand));
      candidates.back().breaks_role = !may_prefill;
    }
  }
  const Seconds ttft = settings.slo.ttft.value_or(kDefaultTtftSlack * BestIdleTime(prefills));
  const Seconds tpot = settings.slo.tpot.value_or(kDefaultTpotSlack * BestIdleTime(decodes));

  Shortlist(prefills);
  Shortlist(decodes);
  for (const Quote& prefill : prefills) {
    for (const Quote& decode : decodes) {
      const std::optional<Seconds> handoff = HandoffDelay(prefill, decode, demand);
      if (handoff) candidates.push_back(Pair(prefill, decode, *handoff, demand));
    }
  }
  for (Candidate& candidate : candidates) {
    const Choice& choice = candidate.choice;
    candidate.breaks_policy =
        settings.policy == (choice.split() ? Policy::kColocated : Policy::kSplit);
    candidate.misses_target = settings.objective == Objective::kGoodput &&
                              (demand.waited + choice.ttft > ttft || choice.tpot > tpot);
  }
  return candidates;
}

// What decided between splitting the request and keeping it on one worker.
Choice::Basis BasisOf(const Candidate& best, const std::vector<Candidate>& candidates,
                      const Demand& demand) {
  if (best.breaks_role) return Choice::Basis::kNoUsablePair;
  if (!demand.decodes) return Choice::Basis::kOneToken;
  if (candidates.size() == 1) return Choice::Basis::kOnlyOption;
  bool roles_forbid_other_way = false;
  for (const Candidate& other : candidates) {
    if (other.choice.split() == best.choice.split()) continue;
    if (!other.breaks_role) {
      return other.breaks_policy ? Choice::Basis::kPolicy : Choice::Basis::kCost;
    }
    roles_forbid_other_way = true;
  }
  return roles_forbid_other_way ? Choice::Basis::kRoles : Choice::Basis::kCost;
}

}  // namespace

std::optional<Choice> Place(const Fleet& fleet, const Demand& demand,
                            const PlacementSettings& settings) {
  const std::vector<Candidate> candidates = Candidates(fleet, demand, settings);
  const auto best =
      std::min_element(candidates.begin(), candidates.end(),
                       [](const Candidate& a, const Candidate& b) { return a.rank() < b.rank(); });
  if (best == candidates.end()) return std::nullopt;
  Choice choice = best->choice;
  choice.basis = BasisOf(*best, candidates, demand);
  choice.candidates = static_cast<int>(candidates.size());
  return choice;
}

std::string Explain(const Choice& choice, const PlacementSettings& settings) {
  const auto why = [&]() -> std::string {
    switch (choice.basis) {
      case Choice::Basis::kCost:
        return fmt::format("by their rooflines it is the best of {} placements", choice.candidates);
      case Choice::Basis::kPolicy:
        return fmt::format("the policy is {}", Name(settings.policy));
      case Choice::Basis::kRoles:
        return "the workers' roles are fixed";
      case Choice::Basis::kOnlyOption:
        return "no other placement can serve it";
      case Choice::Basis::kOneToken:
        return "a reply of one token has no decode phase";
      case Choice::Basis::kNoUsablePair:
        break;
    }
    return "no prefill worker can hold it and reach a decode worker";
  };
  return fmt::format("{} because {}; predicted {} to the first token and {} for each later one",
                     choice.split() ? "split" : "kept on one worker", why(),
                     FormatDuration(choice.ttft), FormatDuration(choice.tpot));
}

std::vector<std::string> UnreachableTargets(const Fleet& fleet, const Slo& slo) {
  std::vector<std::string> warnings;
  const auto check = [&](std::string_view name, std::optional<Seconds> target, Phase phase) {
    Seconds best = Seconds::max();
    for (const auto& [id, worker] : fleet.workers()) {
      if (fleet.Serves(worker, phase)) best = std::min(best, worker.cost().LoneStep());
    }
    if (!target || best <= *target) return;
    warnings.push_back(fmt::format("placement.slo.{} is {}, but no worker takes a step in under {}",
                                   name, FormatDuration(*target), FormatDuration(best)));
  };
  check("ttft", slo.ttft, Phase::kPrefill);
  check("tpot", slo.tpot, Phase::kDecode);
  return warnings;
}

}  // namespace ridge
