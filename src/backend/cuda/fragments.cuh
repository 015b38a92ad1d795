// How the tensor cores want a matrix laid out, in registers and in shared memory.
//
// A warp holds 16 rows of a matrix as fragments. Of each 8 columns, a lane has two neighbours in
// row lane / 4 (elements 0 and 1) and the same two in the row 8 below (elements 2 and 3).
#pragma once

#include <cstdint>

#include "base/bf16.h"

namespace ridge::cuda {

inline constexpr int kWarpThreads = 32;
inline constexpr unsigned kWholeWarp = ~0U;

__device__ __forceinline__ int Lane() { return threadIdx.x % kWarpThreads; }

// Read from one lane, so that the compiler knows that all agree.
__device__ __forceinline__ int Warp() {
  return __shfl_sync(kWholeWarp, threadIdx.x / kWarpThreads, 0);
}

// This lane's upper (half 0) or lower (half 1) row, and its first column of every 8.
__device__ __forceinline__ int FragmentRow(int half) { return Lane() / 4 + 8 * half; }
__device__ __forceinline__ int FragmentColumn() { return Lane() % 4 * 2; }

// 16 rows by 16 columns of BF16, as the left side of a product.
using Operand = uint32_t[4];

// 16 rows of FP32, as its result.
template <int kColumns>
struct Accumulator {
  float at[kColumns / 8][4];
};

__device__ __forceinline__ uint32_t PackBf16(float first, float second) {
  uint32_t pair;
  asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(second), "f"(first));
  return pair;
}

__device__ __forceinline__ uint32_t SharedAddress(const void* pointer) {
  return static_cast<uint32_t>(__cvta_generic_to_shared(pointer));
}

// Shared memory holds a matrix in atoms of 8 rows by 64 columns. The 16-byte chunks of an atom's
// rows are permuted, so that the same chunk of all 8 lies in different banks. This is the layout
// that Hopper calls the 128-byte swizzle.
inline constexpr int kAtomColumns = 64;
inline constexpr int kAtomRowBytes = kAtomColumns * sizeof(Bf16);
inline constexpr int kAtomBytes = 8 * kAtomRowBytes;

}  // namespace ridge::cuda
