#include "backend/cuda/attention/pool_maps.h"

#include "backend/cuda/runtime.h"
#include "base/error.h"

namespace ridge::cuda {

PoolMaps MapPool(const Bf16* pool, int pages, const KvLayout& layout) {
  const auto encode =
      reinterpret_cast<decltype(&cuTensorMapEncodeTiled)>(DriverFunction("cuTensorMapEncodeTiled"));
  const cuuint64_t heads = pages * (layout.page_stride() / layout.head_stride());
  const cuuint64_t strides[] = {layout.head_dim * sizeof(Bf16),
                                layout.head_stride() * sizeof(Bf16)};
  const cuuint32_t box[] = {PoolMaps::kBoxDims, kPageTokens, 1};
  const cuuint32_t steps[] = {1, 1, 1};
  PoolMaps maps;
  for (cuuint64_t tokens = 1; tokens <= kPageTokens; ++tokens) {
    const cuuint64_t sizes[] = {static_cast<cuuint64_t>(layout.head_dim), tokens, heads};
    const CUresult status = encode(
        &maps.of_tokens[tokens - 1], CU_TENSOR_MAP_DATA_TYPE_BFLOAT16, 3, const_cast<Bf16*>(pool),
        sizes, strides, box, steps, CU_TENSOR_MAP_INTERLEAVE_NONE, CU_TENSOR_MAP_SWIZZLE_128B,
        CU_TENSOR_MAP_L2_PROMOTION_L2_128B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
    if (status != CUDA_SUCCESS) {
      throw Error(ErrorCode::kInternal, "CUDA could not map a KV pool of {} pages: driver error {}",
                  pages, static_cast<int>(status));
    }
  }
  return maps;
}

}  // namespace ridge::cuda
