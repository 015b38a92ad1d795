// How the tiled product divides its work.
//
// Outputs are handled in pairs that can be finished alone: a gate with its up value, or the two
// elements that rotate together. A tile is some pairs of all tokens. It has one block, or a cluster
// of two that take turns at steps of kBoxColumns inputs and add up their sums in the end.
#pragma once

#include "backend/cuda/product.h"
#include "base/units.h"

namespace ridge::cuda::tiled {

inline constexpr int kGroupPairs = 32;  // A warpgroup multiplies 64 rows of weights.
inline constexpr int kMostGroups = 4;

// A tile's tokens, padded, are the width of an instruction.
inline constexpr int kLeastTileTokens = 64;
inline constexpr int kTileTokensUnit = 16;

inline constexpr int kMostStages = 16;
inline constexpr int kBarrierBytes = 1024;  // Of shared memory, ahead of the ring.

struct Plan {
  constexpr int groups() const { return CeilDiv(tile_pairs, kGroupPairs); }

  int pair_distance = 0;  // From a pair's first row of weights to its second.
  int tile_pairs = 0;
  int tile_tokens = 0;
  int steps = 0;
  int tile_blocks = 0;

  // A stage of the ring holds one step: boxes of weights, and then the input. A box is the first
  // rows of `box_pairs` pairs, and then their second rows.
  int box_pairs = 0;
  int stage_bytes = 0;
  int stages = 0;

  int shared_bytes = 0;
  int launched_groups = 0;
};

Plan MakePlan(const Product& product, const Device& device);

}  // namespace ridge::cuda::tiled
