#pragma once

#include <cstdint>

namespace ridge {

// How the next token is chosen. In order: divide the logits by the temperature; keep the top_k
// largest; of those, keep the fewest largest whose probabilities reach top_p; draw one. Logits
// equal to the smallest one kept are kept too, and a tie in the draw goes to the lowest token id.
struct Sampling {
  float temperature = 0;  // 0 takes the largest logit.
  int32_t top_k = 0;      // 0 keeps all.
  float top_p = 1;        // In (0, 1].
  uint64_t seed = 0;
};

}  // namespace ridge
