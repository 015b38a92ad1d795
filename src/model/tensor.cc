#include "model/tensor.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>

#include "base/bf16.h"
#include "base/error.h"
#include "base/units.h"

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

// E4M3 is F16 with an exponent that is a bit shorter, and no infinity.
float WidenE4M3(std::byte byte) {
  const auto bits = std::to_integer<unsigned>(byte);
  if ((bits & 0x7f) == 0x7f) return NAN;
  return WidenF16((bits & 0x80) << 8 | (bits & 0x7f) << 7) * 0x1p8F;
}

void ReadScaled(const TensorView& tensor, int64_t first, int64_t count, float* out) {
  for (int64_t at = first; at < first + count;) {
    const int64_t column = at % tensor.columns;
    const float scale = ScaleAt(tensor, at / tensor.columns, column);
    const int64_t run = std::min(tensor.columns - column, kScaleBlock - column % kScaleBlock);
    for (const int64_t end = std::min(at + run, first + count); at < end; ++at) {
      *out++ = WidenE4M3(tensor.data[at]) * scale;
    }
  }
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
    case DType::kE4M3:
      ReadScaled(tensor, first, count, out);
      break;
  }
}

float ScaleAt(const TensorView& tensor, int64_t row, int64_t column) {
  const Scales& scales = tensor.scales;
  int64_t index = scales.per == Scales::Per::kRow ? row : 0;
  if (scales.per == Scales::Per::kBlock) {
    index =
        row / kScaleBlock * CeilDiv<int64_t>(tensor.columns, kScaleBlock) + column / kScaleBlock;
  }
  float scale = 0;
  ReadFloats({.type = scales.type, .rows = 1, .columns = index + 1, .data = scales.data}, index, 1,
             &scale);
  return scale;
}

bool WeightViews::HasFp8() const {
  return std::ranges::any_of(layers, [](const LayerViews& layer) {
    return std::ranges::any_of(layer.linears(), [](const LinearView* linear) {
      return linear->weight.type == DType::kE4M3;
    });
  });
}

}  // namespace ridge
