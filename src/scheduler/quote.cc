#include "scheduler/quote.h"

#include <algorithm>
#include <cmath>

#include "kv/layout.h"

namespace ridge {
namespace {

// A worker is given prompts for this many steps: two in flight, and the one being assembled.
constexpr double kBacklogSteps = 3;

// A flush, and the news of it going to the scheduler and on to the decode worker.
constexpr Seconds kHandoffLatency{0.0005};

// A worker that is full and runs nothing has its pages in a quarantine, which may never end.
constexpr Seconds kQuarantineWait{3600};

// Until a sequence leaves a full worker: the soonest of its replies, or else its prompts.
Seconds WaitForRoom(const WorkerState& worker, const Demand& demand) {
  if (worker.sequences() == 0) return kQuarantineWait;
  const Work decodes = worker.decodes();
  if (decodes.tokens == 0) return worker.PrefillBacklog() + worker.cost().LoneStep();
  return worker.cost().Predict(decodes) * demand.expected_tokens / decodes.tokens;
}

// Waiting for a busy worker holds up the queue, where starting on a free one does not. This is what
// brings slower workers in as the queue grows.
Seconds QueueCost(const Quote& quote, Seconds service, const Demand& demand, int peers) {
  return quote.can_start ? Seconds::zero() : service * demand.queued_behind / peers;
}

}  // namespace

Quote QuotePrefill(const WorkerState& worker, const Demand& demand, const Slo& slo, int peers) {
  const CostModel& cost = worker.cost();
  const int cached = demand.CachedTokens(worker.id());
  const Work prompt = Work::Prompt(demand.tokens, cached);

  const Seconds idle_time = cost.Predict(prompt);
  const bool late = demand.waited > slo.ttft.value_or(kDefaultTtftSlack * idle_time);

  // Chunks ride on the steps of the replies running there, and lengthen them.
  const Work decodes = worker.decodes();
  const Seconds decode_step = cost.Predict(decodes);
  const Seconds allowance = cost.StepAllowance(decodes, slo.tpot, late);
  const Seconds added = cost.Predict(decodes + prompt) - decode_step;
  const double steps = std::max(1.0, std::ceil(added / (allowance - decode_step)));

  const bool has_room = worker.HasRoom(demand.NewPages(worker.id()), 0);
  const Seconds backlog = worker.PrefillBacklog();
  Quote quote{.worker = &worker,
              .can_start = has_room && backlog <= kBacklogSteps * allowance,
              .late = late,
              .wait = has_room ? backlog : std::max(backlog, WaitForRoom(worker, demand)),
              .time = added + steps * decode_step,
              .idle_time = idle_time};
  quote.cost = quote.wait + quote.time + added * decodes.tokens +
               QueueCost(quote, quote.time, demand, peers);
  return quote;
}

Quote QuoteDecode(const WorkerState& worker, const Demand& demand, int peers) {
  const CostModel& cost = worker.cost();
  const Work reply = Work::Decode(1, demand.tokens + demand.expected_tokens / 2);
  const Work decodes = worker.decodes();
  const int first_decode_pages = PagesFor(demand.tokens + 1) - PagesFor(demand.tokens);
  const bool has_room =
      worker.HasRoom(demand.NewPages(worker.id()) + first_decode_pages, demand.expected_tokens);
  Quote quote{.worker = &worker,
              .can_start = has_room,
              .wait = has_room ? Seconds::zero() : WaitForRoom(worker, demand),
              .time = cost.Predict(decodes + reply),
              .idle_time = cost.Predict(reply)};
  const Seconds slowdown = quote.time - cost.Predict(decodes);
  quote.cost = quote.wait +
               (demand.expected_tokens - 1) * (quote.time + slowdown * decodes.tokens) +
               QueueCost(quote, quote.wait, demand, peers);
  return quote;
}

std::optional<Seconds> HandoffDelay(const Quote& prefill, const Quote& decode,
                                    const Demand& demand) {
  const auto link = prefill.worker->links.find(decode.worker->id());
  if (link == prefill.worker->links.end() || link->second.error) return std::nullopt;
  const size_t pages = PagesFor(demand.tokens) - demand.HeldBy(decode.worker->id()).pages;
  const Seconds copy(static_cast<double>(pages * demand.page_bytes) /
                     link->second.bytes_per_second);

  // Every chunk but the last travels while the next is computed.
  const Seconds chunk = prefill.worker->cost().StepAllowance({}, std::nullopt);
  const double last_share = std::min(1.0, chunk / prefill.time);
  const Seconds exposed = std::max(copy * last_share, copy - prefill.time * (1 - last_share));

  // Prompts already given to the decode worker will stretch this reply's first steps.
  return kHandoffLatency + exposed +
         std::max(Seconds::zero(), decode.worker->PrefillBacklog() - prefill.wait - prefill.time);
}

}  // namespace ridge
