// Describes arrays of BF16 to Hopper's copy engine.
#pragma once

#include <cuda.h>

#include <cstddef>

namespace ridge::cuda {

// One copy moves a box of this width, with the 128-byte swizzle.
inline constexpr int kBoxColumns = 64;

// An array of [plane][row][column], whose rows are whole 16-byte vectors.
struct BoxedTensor {
  const void* data = nullptr;
  int columns = 0;
  int rows = 0;
  size_t planes = 1;
  int plane_rows = rows;  // From one plane to the next.
  int box_rows = 0;
  int box_planes = 1;
  CUtensorMapL2promotion fetch = CU_TENSOR_MAP_L2_PROMOTION_L2_128B;  // On a miss in L2.
};

CUtensorMap MapTensor(const BoxedTensor& tensor);

}  // namespace ridge::cuda
