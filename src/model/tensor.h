// Views of a checkpoint's tensors. They own nothing.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <vector>

namespace ridge {

enum class DType { kBf16, kF16, kF32, kE4M3 };

constexpr size_t ElementBytes(DType type) {
  return type == DType::kF32 ? 4 : type == DType::kE4M3 ? 1 : 2;
}

inline constexpr int kScaleBlock = 128;

// The factors that a kE4M3 tensor's elements are multiplied by.
struct Scales {
  // What shares one. Blocks are kScaleBlock square, and their scales are row-major.
  enum class Per { kTensor, kRow, kBlock };

  Per per = Per::kTensor;
  DType type = DType::kF32;
  const std::byte* data = nullptr;
};

// Row-major, and not necessarily aligned. A vector is one row.
struct TensorView {
  DType type = DType::kBf16;
  int64_t rows = 0;
  int64_t columns = 0;
  const std::byte* data = nullptr;
  Scales scales;  // For kE4M3 only.

  int64_t elements() const { return rows * columns; }
  size_t bytes() const { return elements() * ElementBytes(type); }
};

// Widens elements [first, first + count) of `tensor` into `out`, scales applied.
void ReadFloats(const TensorView& tensor, int64_t first, int64_t count, float* out);

// The scale of one element of a kE4M3 tensor.
float ScaleAt(const TensorView& tensor, int64_t row, int64_t column);

// y = weight x + bias, with weight as [outputs, inputs].
struct LinearView {
  TensorView weight;
  std::optional<TensorView> bias;
};

struct LayerViews {
  TensorView attention_norm;
  LinearView q, k, v;
  std::optional<TensorView> q_norm, k_norm;
  LinearView attention_out;
  TensorView ffn_norm;
  LinearView gate, up, down;

  std::array<const LinearView*, 7> linears() const {
    return {&q, &k, &v, &attention_out, &gate, &up, &down};
  }
};

struct WeightViews {
  TensorView embedding;
  std::vector<LayerViews> layers;
  TensorView final_norm;
  std::optional<TensorView> head;  // Absent when the embedding serves as the head.

  bool HasFp8() const;  // In any layer.
};

}  // namespace ridge
