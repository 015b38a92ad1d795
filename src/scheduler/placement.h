// Where a request's two phases should run. A pure function of the fleet as the scheduler sees it.
#pragma once

#include <algorithm>
#include <cstddef>
#include <optional>
#include <string>
#include <vector>

#include "kv/layout.h"
#include "protocol/policy.h"
#include "scheduler/fleet.h"
#include "scheduler/prefix_index.h"

namespace ridge {

struct Demand {
  int tokens = 0;           // To have in KV before decoding starts.
  int needed_context = 0;   // What the decode worker's pool must be able to hold.
  int expected_tokens = 0;  // The likely length of the reply, at least 1.
  bool decodes = true;      // False if only one token is allowed, which prefill samples.
  int queued_behind = 0;
  Seconds waited{};  // In the queue so far, which counts against the first token's target.
  size_t page_bytes = 0;
  PrefixIndex::Holdings holdings;

  PrefixIndex::Holding HeldBy(WorkerId worker) const {
    const auto held = holdings.find(worker);
    return held == holdings.end() ? PrefixIndex::Holding() : held->second;
  }

  // The pages that it would add to those in use there. The last is counted even if it is held,
  // since a prefill computes that one again.
  int NewPages(WorkerId worker) const {
    const PrefixIndex::Holding held = HeldBy(worker);
    const bool holds_last = held.pages > ReusablePages(tokens);
    return PagesFor(tokens) - std::max(0, held.in_use - holds_last);
  }

  // What a prefill there could skip.
  int CachedTokens(WorkerId worker) const {
    return std::min(HeldBy(worker).pages, ReusablePages(tokens)) * kPageTokens;
  }
};

struct Choice {
  enum class Basis { kCost, kPolicy, kRoles, kOnlyOption, kOneToken, kNoUsablePair };

  WorkerId prefill{};
  WorkerId decode{};

  // False if these workers cannot start it yet, and waiting for them beats those that can.
  bool can_start = false;
  bool late = false;  // As in command::Run.

  Basis basis = Basis::kCost;
  int candidates = 0;
  Seconds ttft{};
  Seconds tpot{};

  bool split() const { return prefill != decode; }
};

// Empty if no worker's pool could ever hold the demand.
std::optional<Choice> Place(const Fleet& fleet, const Demand& demand,
                            const PlacementSettings& settings);

// The reason for a choice, in a sentence for the reply.
std::string Explain(const Choice& choice, const PlacementSettings& settings);

// A warning for each stated target that even the fastest worker, idle, would miss.
std::vector<std::string> UnreachableTargets(const Fleet& fleet, const Slo& slo);

}  // namespace ridge
