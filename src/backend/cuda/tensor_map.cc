#include "backend/cuda/tensor_map.h"

#include "backend/cuda/runtime.h"
#include "base/error.h"

namespace ridge::cuda {

CUtensorMap MapTensor(const BoxedTensor& tensor) {
  static const auto kEncode =
      reinterpret_cast<decltype(&cuTensorMapEncodeTiled)>(DriverFunction("cuTensorMapEncodeTiled"));
  const cuuint64_t sizes[] = {static_cast<cuuint64_t>(tensor.columns),
                              static_cast<cuuint64_t>(tensor.rows), tensor.planes};
  const cuuint64_t row_bytes = tensor.columns * sizeof(bf16);
  const cuuint64_t strides[] = {row_bytes, tensor.plane_rows * row_bytes};
  const cuuint32_t box[] = {kBoxColumns, static_cast<cuuint32_t>(tensor.box_rows),
                            static_cast<cuuint32_t>(tensor.box_planes)};
  const cuuint32_t steps[] = {1, 1, 1};
  CUtensorMap map;
  const CUresult status =
      kEncode(&map, CU_TENSOR_MAP_DATA_TYPE_BFLOAT16, 3, const_cast<void*>(tensor.data), sizes,
              strides, box, steps, CU_TENSOR_MAP_INTERLEAVE_NONE, CU_TENSOR_MAP_SWIZZLE_128B,
              tensor.fetch, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
  if (status != CUDA_SUCCESS) {
    throw Error(ErrorCode::kInternal,
                "CUDA could not map an array of {} x {} x {}: driver error {}", tensor.planes,
                tensor.rows, tensor.columns, static_cast<int>(status));
  }
  return map;
}

}  // namespace ridge::cuda
