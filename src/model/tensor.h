// Views of a checkpoint's tensors. They own nothing.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <vector>

namespace ridge {

enum class DType { kBf16, kF16, kF32 };

constexpr size_t ElementBytes(DType type) { return type == DType::kF32 ? 4 : 2; }

// Row-major, and not necessarily aligned. A vector is one row.
struct TensorView {
  DType type = DType::kBf16;
  int64_t rows = 0;
  int64_t columns = 0;
  const std::byte* data = nullptr;

  int64_t elements() const { return rows * columns; }
  size_t bytes() const { return elements() * ElementBytes(type); }
};

// Widens elements [first, first + count) of `tensor` into `out`.
void ReadFloats(const TensorView& tensor, int64_t first, int64_t count, float* out);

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
};

struct WeightViews {
  TensorView embedding;
  std::vector<LayerViews> layers;
  TensorView final_norm;
  std::optional<TensorView> head;  // Absent when the embedding serves as the head.
};

}  // namespace ridge
