// What the front door gives the scheduler, and what it gets back.
#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <vector>

#include "base/error.h"
#include "base/units.h"
#include "protocol/job.h"
#include "protocol/page_key.h"

namespace ridge {

struct Request {
  Job job;
  std::vector<PageKey> keys;  // Of the prompt's full pages, if already computed.

  // The client set no token limit, so the reply may end where the largest pool does.
  bool open_ended = false;
};

// A request's life, told at its end. If it ran more than once, the workers and the reason are those
// of the last attempt, and the bytes and times are sums.
struct Outcome {
  std::optional<Error> error;
  FinishReason finish_reason = FinishReason::kStop;
  int cached_tokens =
      0;  // Of the prompt, on its first prefill worker. KV that travelled is no hit.

  std::string prefill_worker;
  std::string decode_worker;
  std::string reason;
  std::string transport;
  size_t kv_bytes = 0;
  int preemptions = 0;
  int restarts = 0;  // After losing a worker or a transfer.

  // These add up to the time from submission to the end.
  Seconds queue_time{};
  Seconds prefill_time{};
  Seconds transfer_time{};  // Only the part that prefill did not hide.
  Seconds decode_time{};
};

}  // namespace ridge
