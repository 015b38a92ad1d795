#include "scheduler/worker_state.h"

#include <utility>

#include "kv/layout.h"

namespace ridge {
namespace {

// Replies are at every stage at once, and those that end make room for the rest, so keeping half
// of each one's expected length free is enough to make preemption rare.
int GrowthFor(int expected_tokens) { return expected_tokens / 2; }

void Add(WorkerLoad& sum, const WorkerLoad& load, int sign) {
  sum.pages_in_use += sign * load.pages_in_use;
  sum.sequences += sign * load.sequences;
  sum.prefill_tokens += sign * load.prefill_tokens;
}

}  // namespace

WorkerState::WorkerState(WorkerId id, WorkerInfo info, const ModelShape& shape)
    : id_(id), info_(std::move(info)), cost_(shape, info_.roofline) {}

int WorkerState::capacity_tokens() const { return info_.pages * kPageTokens; }

void WorkerState::Update(const Report& report) {
  reported_ = report.load;
  busy_time_ = report.busy_time;
  cost_.set_roofline(report.roofline);
}

void WorkerState::Promise(SequenceId sequence, const WorkerLoad& load) {
  promises_.emplace(sequence, load);
  Add(promised_, load, 1);
  ++served;
}

void WorkerState::Acknowledge(SequenceId sequence) {
  if (const auto promise = promises_.extract(sequence)) Add(promised_, promise.mapped(), -1);
}

void WorkerState::Book(SequenceId sequence, int context, int expected_tokens) {
  const Booking booking{.context = context, .growth = GrowthFor(expected_tokens)};
  bookings_.emplace(sequence, booking);
  booked_context_ += booking.context;
  booked_growth_ += booking.growth;
}

void WorkerState::Advance(SequenceId sequence) {
  Booking& booking = bookings_.at(sequence);
  ++booking.context;
  ++booked_context_;
  if (booking.growth == 0) return;
  --booking.growth;
  --booked_growth_;
}

void WorkerState::Unbook(SequenceId sequence) {
  const auto booking = bookings_.extract(sequence);
  booked_context_ -= booking.mapped().context;
  booked_growth_ -= booking.mapped().growth;
}

bool WorkerState::HasRoom(int pages, int expected_tokens) const {
  if (sequences() >= info_.max_sequences) return false;
  const int64_t free_tokens =
      int64_t{info_.pages - reported_.pages_in_use - promised_.pages_in_use} * kPageTokens;
  const int64_t growth = bookings_.empty() ? 0 : booked_growth_ + GrowthFor(expected_tokens);
  return int64_t{pages} * kPageTokens + growth <= free_tokens;
}

Seconds WorkerState::PrefillBacklog() const {
  return cost_.Predict({.tokens = reported_.prefill_tokens + promised_.prefill_tokens});
}

}  // namespace ridge
