// What the batcher asks of a backend, and what comes back.
#pragma once

#include <optional>
#include <vector>

#include "base/ids.h"
#include "base/units.h"
#include "protocol/sampling.h"

namespace ridge {

// One sequence's share of a step: a chunk of its prompt, or one token of its reply.
struct StepEntry {
  RowId row{};

  // The position of the first new token. The KV of all earlier positions is in `pages`.
  int position = 0;

  // The new tokens. If empty, there is one: the token last sampled for `row`, which the host
  // need not have seen yet.
  std::vector<TokenId> tokens;

  // The sequence's pages in order, covering at least the new tokens. Slots past the last token
  // hold arbitrary bits, NaNs included, and must not reach the result.
  std::vector<PageId> pages;

  // Set when the token after the last new one is wanted.
  std::optional<Sampling> sampling;

  int token_count() const { return tokens.empty() ? 1 : static_cast<int>(tokens.size()); }
  int end() const { return position + token_count(); }
};

// Has at least one entry. Entries have distinct rows, and those of one token come first.
struct Step {
  std::vector<StepEntry> entries;
};

struct StepResult {
  std::vector<TokenId> tokens;  // One for each entry that samples, in order.
  Seconds device_time{};        // Spent on this step, without its wait behind the one before.
};

}  // namespace ridge
