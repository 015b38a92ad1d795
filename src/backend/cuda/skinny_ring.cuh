// How a block of the skinny product divides its work, and the ring of stages that its warps share.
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
    const unsigned index = blockIdx.x * tiles + tile;
    pair += start(index);
    return pair < start(index + 1) ? pair + pair / pair_distance * pair_distance : -1;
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

struct StageBarriers {
  uint64_t filled;   // Counts the copying threads.
  uint64_t emptied;  // Counts the slices.
};

// One thread's place in the ring. Every thread that uses the ring visits every stage in turn.
class Ring {
 public:
  __device__ Ring(std::byte* stages, StageBarriers* barriers, const Tiling& tiling)
      : first_stage_(__cvta_generic_to_shared(stages)),
        first_barriers_(__cvta_generic_to_shared(barriers)),
        stages_(tiling.stages),
        stage_bytes_(tiling.stage_bytes) {}

  // The whole block calls it.
  __device__ void Initialise(int copying_threads) {
    if (threadIdx.x < stages_) {
      const auto expect = [](uint32_t barrier, int count) {
        asm volatile("mbarrier.init.shared.b64 [%0], %1;" ::"r"(barrier), "r"(count) : "memory");
      };
      expect(filled(threadIdx.x), copying_threads);
      expect(emptied(threadIdx.x), kSlices);
    }
    __syncthreads();
  }

  // Waits for a free stage, and calls copy(its shared address), which starts asynchronous copies.
  __device__ void Fill(auto copy) {
    Await(emptied(index_), lap_parity_ ^ 1);  // On the first lap, this returns at once.
    copy(first_stage_ + index_ * stage_bytes_);
    asm volatile("cp.async.mbarrier.arrive.noinc.shared.b64 [%0];" ::"r"(filled(index_))
                 : "memory");
    Advance();
  }

  // A thread must not end before its copies do.
  __device__ static void FinishFilling() { asm volatile("cp.async.wait_all;" ::: "memory"); }

  // Waits for a full stage, calls read(its shared address), and frees it. A whole warp calls it.
  __device__ void Empty(auto read) {
    Await(filled(index_), lap_parity_);
    read(first_stage_ + index_ * stage_bytes_);
    __syncwarp();
    if (threadIdx.x % kWarpLanes == 0) {
      asm volatile("mbarrier.arrive.shared.b64 _, [%0];" ::"r"(emptied(index_)) : "memory");
    }
    Advance();
  }

 private:
  __device__ uint32_t filled(int stage) const {
    return first_barriers_ + stage * sizeof(StageBarriers);
  }
  __device__ uint32_t emptied(int stage) const { return filled(stage) + sizeof(uint64_t); }

  __device__ static void Await(uint32_t barrier, uint32_t parity) {
    for (uint32_t done = 0; done == 0;) {
      asm volatile(
          "{ .reg .pred done;"
#if __CUDA_ARCH__ >= 900
          "mbarrier.try_wait.parity.shared.b64 done, [%1], %2;"  // This one sleeps.
#else
          "mbarrier.test_wait.parity.shared.b64 done, [%1], %2;"
#endif
          "selp.b32 %0, 1, 0, done; }"
          : "=r"(done)
          : "r"(barrier), "r"(parity)
          : "memory");
    }
  }

  __device__ void Advance() {
    if (++index_ < stages_) return;
    index_ = 0;
    lap_parity_ ^= 1;
  }

  uint32_t first_stage_;
  uint32_t first_barriers_;
  unsigned stages_;
  uint32_t stage_bytes_;
  unsigned index_ = 0;
  uint32_t lap_parity_ = 0;
};

}  // namespace ridge::cuda::skinny
