// What a run's exchanges add up to. Tokens count only if their request completed.
#pragma once

#include <array>
#include <optional>
#include <string>
#include <vector>

#include "bench/load.h"
#include "goodput/goodput.h"
#include "goodput/percentiles.h"

namespace ridge::bench {

// Of a completed exchange. A reply of one token has no time per later token.
Seconds FirstTokenTime(const Exchange& exchange);
std::optional<Seconds> PerTokenTime(const Exchange& exchange);

// The indices of the reply's tokens that were received inside the run's window.
struct TokenRange {
  int first = 0;
  int end = 0;
};
TokenRange InWindow(const Exchange& exchange, const Run& run);

struct Figures {
  // Of the timed requests.
  int completed = 0;
  int refused = 0;
  int failed = 0;
  int split = 0;
  std::string first_error;
  int64_t prompt_tokens = 0;
  int64_t cached_tokens = 0;

  // A request counts when its last token arrives, and its input when its first does.
  Seconds window{};
  double requests_per_second = 0;
  double input_tokens_per_second = 0;
  double output_tokens_per_second = 0;

  // Over the timed requests that completed.
  std::optional<Percentiles> first_token;
  std::optional<Percentiles> per_token;
  std::optional<Percentiles> gap;         // Over every pair of neighbouring tokens.
  std::optional<Percentiles> second_gap;  // Between the first token and the second.
  std::optional<Percentiles> send_lag;    // The client's own lateness, which is in `first_token`.
  std::array<std::optional<Percentiles>, kStages.size()> stages;
};

Figures FiguresOf(const Run& run);

// Of the timed requests. With no `workers`, every one is judged.
Attainment AttainmentOf(const Run& run, const Slo& slo, const std::vector<CostModel>& workers);

}  // namespace ridge::bench
