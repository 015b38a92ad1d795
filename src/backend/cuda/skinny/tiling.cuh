// How a block of the skinny product divides its work.
//
// Outputs are handled in pairs, chosen so that a pair can be finished alone: a gate with its up
// value, or the two elements that rotate together. A tile is up to 16 pairs. A stage holds 256
// columns of a tile's weights, of the input and of the norm's weights.
#pragma once

#include "backend/cuda/device_math.cuh"

namespace ridge::cuda::skinny {

inline constexpr int kTilePairs = 16;
inline constexpr int kStageColumns = kWarpLanes * kVectorElements;
inline constexpr int kRowBytes = kStageColumns * sizeof(bf16);

// A stage's columns are multiplied in slices, by a warp each.
inline constexpr int kSlices = 4;

extern __shared__ __align__(128) std::byte shared_memory[];

struct Tiling {
  int pair_distance = 0;  // From a pair's first row of weights to its second.
  int tiles = 0;          // For each block.
  int least_pairs = 0;    // In a tile.
  int spare_pairs = 0;    // Spread evenly, at most one to a tile.
  int most_pairs = 0;
  int stages = 0;
  int stage_bytes = 0;

  // The first row of weights of the `pair`th pair in this block's `tile`, or -1 if there is none.
  __device__ int FirstRow(int tile, int pair) const {
    const auto start = [&](unsigned index) {
      return static_cast<int>(index * least_pairs + index * spare_pairs / (gridDim.x * tiles));
    };
    const unsigned index = tile * gridDim.x + blockIdx.x;  // Blocks read near one another.
    pair += start(index);
    return pair < start(index + 1) ? pair + pair / pair_distance * pair_distance : -1;
  }

  // The stages are the first thing in shared memory. This is an address in that space.
  __device__ uint32_t StageAddress(unsigned stage) const {
    return __cvta_generic_to_shared(shared_memory) + stage * stage_bytes;
  }

  // Where a row's `vector`th 16 bytes lie in a stage. The pairs come first, each with its second
  // row kRowBytes after its first; then the tokens, and the norm's weights as one token more.
  __device__ uint32_t PairOffset(int pair, int vector) const {
    return 2 * pair * kRowBytes + Swizzled(pair, vector);
  }
  __device__ uint32_t TokenOffset(int token, int vector) const {
    return (2 * most_pairs + token) * kRowBytes + Swizzled(token, vector);
  }

 private:
  // Puts the same vector of eight neighbouring rows in different banks.
  __device__ static uint32_t Swizzled(unsigned row, unsigned vector) {
    return (vector ^ row % 8) * sizeof(Vector);
  }
};

// What each slice has summed of one tile for one token.
struct TokenSums {
  float2 pairs[kSlices][kTilePairs];
  float squares[kSlices];  // Of the input, if it has a norm.
};

}  // namespace ridge::cuda::skinny
