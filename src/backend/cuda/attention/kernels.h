// The attention kernels, as the host sees them. Each takes KernelArguments, has head_dim 64 or 128,
// and runs as a fixed grid whose blocks all fit on the GPU at once.
#pragma once

#include <cstddef>

#include "backend/cuda/attention/schedule.h"

namespace ridge::cuda {

struct AttentionKernel {
  const void* function = nullptr;
  int threads = 0;
  size_t shared_bytes = 0;
  int blocks_per_multiprocessor = 0;  // Where shared memory allows.
  Tiling tiling;
};

AttentionKernel DecodeKernel(int head_dim);
AttentionKernel PortablePrefillKernel(int head_dim);

// Its second argument is PoolMaps.
AttentionKernel HopperPrefillKernel(int head_dim);

}  // namespace ridge::cuda
