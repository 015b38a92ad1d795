// What one phase of one request would cost on one worker, by that worker's roofline and load.
#pragma once

#include <optional>

#include "scheduler/placement.h"

namespace ridge {

struct Quote {
  const WorkerState* worker = nullptr;
  bool can_start = false;
  bool late = false;    // Prefill: the request has already waited past its target.
  Seconds wait{};       // Before the phase begins.
  Seconds time{};       // Prefill: the whole phase. Decode: each token.
  Seconds idle_time{};  // The same, were the worker idle.

  // The latency that choosing this worker adds, summed over this request and all the others: those
  // running there and, if it cannot start, those that would wait behind it.
  Seconds cost{};
};

// `peers` is how many workers share the queue.
Quote QuotePrefill(const WorkerState& worker, const Demand& demand, const Slo& slo, int peers);
Quote QuoteDecode(const WorkerState& worker, const Demand& demand, int peers);

// How long after the first token the KV would finish landing, or empty if the link is unusable.
std::optional<Seconds> HandoffDelay(const Quote& prefill, const Quote& decode,
                                    const Demand& demand);

}  // namespace ridge
