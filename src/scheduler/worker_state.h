#pragma once

#include <cstdint>
#include <map>
#include <unordered_map>

#include "base/ids.h"
#include "protocol/events.h"
#include "protocol/worker_info.h"
#include "roofline/cost_model.h"

namespace ridge {

// What the scheduler believes of one worker: its last report, plus what has been sent to it since.
class WorkerState {
 public:
  WorkerState(WorkerId id, WorkerInfo info, const ModelShape& shape);

  WorkerId id() const { return id_; }
  const WorkerInfo& info() const { return info_; }
  const CostModel& cost() const { return cost_; }
  const WorkerLoad& reported() const { return reported_; }
  Seconds busy_time() const { return busy_time_; }
  int capacity_tokens() const;

  void Update(const Report& report);

  // Counts a sequence against the worker from its dispatch until a report includes it.
  void Promise(SequenceId sequence, const WorkerLoad& load);
  void Acknowledge(SequenceId sequence);

  // Counts a reply against the worker that decodes it, or will.
  void Book(SequenceId sequence, int context, int expected_tokens);
  void Advance(SequenceId sequence);
  void Unbook(SequenceId sequence);

  // Whether it could take a sequence that needs `pages` now, and still let its replies grow.
  bool HasRoom(int pages, int expected_tokens) const;

  int sequences() const { return reported_.sequences + promised_.sequences; }

  // One step of the replies booked here.
  Work decodes() const { return Work::Decode(std::ssize(bookings_), booked_context_); }

  // The time to compute the prompts that it has been given.
  Seconds PrefillBacklog() const;

  std::map<WorkerId, Link> links;  // From this worker, once measured.
  bool ready = false;              // Its links to and from every peer have been measured.
  uint64_t served = 0;             // Sequences sent to it since it joined.

 private:
  struct Booking {
    int context = 0;
    int growth = 0;  // Tokens of the pool kept free for it.
  };

  WorkerId id_;
  WorkerInfo info_;
  CostModel cost_;
  WorkerLoad reported_;
  Seconds busy_time_{};
  WorkerLoad promised_;
  std::unordered_map<SequenceId, WorkerLoad> promises_;
  std::unordered_map<SequenceId, Booking> bookings_;
  int64_t booked_context_ = 0;
  int64_t booked_growth_ = 0;
};

}  // namespace ridge
