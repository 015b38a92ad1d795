#include "model/tensor.h"

#include <bit>
#include <cstring>

#include "base/bf16.h"
#include "base/error.h"

namespace ridge {
namespace {

float WidenF16(uint16_t half) {
  const uint32_t exponent = (half >> 10) & 0x1f;
  const uint32_t fraction = half & 0x3ff;
  const uint32_t wide_exponent = exponent == 0x1f ? 0xff : exponent + (127 - 15);
  const float magnitude = exponent == 0
                              ? static_cast<float>(fraction) * 0x1p-24F
                              : std::bit_cast<float>(wide_exponent << 23 | fraction << 13);
  return (half & 0x8000) != 0 ? -magnitude : magnitude;
}

uint16_t LoadHalf(const std::byte* data, int64_t index) {
  uint16_t half = 0;
  std::memcpy(&half, data + index * sizeof(half), sizeof(half));
  return half;
}

}  // namespace

void ReadFloats(const TensorView& tensor, int64_t first, int64_t count, float* out) {
  static_assert(std::endian::native == std::endian::little, "safetensors are little-endian");
  RIDGE_ASSERT(first >= 0 && count >= 0 && first + count <= tensor.elements());
  const std::byte* data = tensor.data + first * ElementBytes(tensor.type);
  switch (tensor.type) {
    case DType::kBf16:
      for (int64_t i = 0; i < count; ++i) out[i] = Bf16{LoadHalf(data, i)}.ToFloat();
      break;
    case DType::kF16:
      for (int64_t i = 0; i < count; ++i) out[i] = WidenF16(LoadHalf(data, i));
      break;
    case DType::kF32:
      std::memcpy(out, data, count * sizeof(float));
      break;
  }
}

}  // namespace ridge
