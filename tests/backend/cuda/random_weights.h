#pragma once

#include <algorithm>
#include <cmath>
#include <optional>
#include <random>
#include <vector>

#include "base/bf16.h"
#include "model/shape.h"
#include "model/tensor.h"

namespace ridge::cuda {

// Tensors that are all cut from one array of noise, so that a large model needs no file.
class RandomWeights {
 public:
  explicit RandomWeights(const ModelShape& shape)
      : ones_(shape.hidden + shape.head_dim, Bf16::From(1)) {
    constexpr size_t kPeriod = 1000003;
    std::normal_distribution<float> normal(0, 1 / std::sqrt(static_cast<float>(shape.hidden)));
    noise_.resize(std::max(shape.head_parameters(), shape.layer_parameters()) + kPeriod);
    std::generate_n(noise_.begin(), kPeriod, [&] { return Bf16::From(normal(random_)); });
    for (size_t i = kPeriod; i < noise_.size(); i += kPeriod) {
      std::copy_n(noise_.begin(), std::min(kPeriod, noise_.size() - i), noise_.begin() + i);
    }
    const auto noise = [&](int rows, int columns) {
      return View(&noise_[random_() % kPeriod], rows, columns);
    };
    const auto linear = [&](int outputs, int inputs, bool bias) {
      return LinearView{noise(outputs, inputs),
                        bias ? std::optional(noise(1, outputs)) : std::nullopt};
    };
    const TensorView norm = View(ones_.data(), 1, shape.hidden);
    std::optional<TensorView> head_norm;
    if (shape.qk_norm) head_norm = View(ones_.data(), 1, shape.head_dim);
    views_ = {.embedding = noise(shape.vocab, shape.hidden), .final_norm = norm};
    if (!shape.tied_embeddings) views_.head = noise(shape.vocab, shape.hidden);
    for (int layer = 0; layer < shape.layers; ++layer) {
      views_.layers.push_back(
          {.attention_norm = norm,
           .q = linear(shape.q_width(), shape.hidden, shape.qkv_bias),
           .k = linear(shape.kv_width(), shape.hidden, shape.qkv_bias),
           .v = linear(shape.kv_width(), shape.hidden, shape.qkv_bias),
           .q_norm = head_norm,
           .k_norm = head_norm,
           .attention_out = linear(shape.hidden, shape.q_width(), shape.attention_out_bias),
           .ffn_norm = norm,
           .gate = linear(shape.ffn, shape.hidden, shape.ffn_bias),
           .up = linear(shape.ffn, shape.hidden, shape.ffn_bias),
           .down = linear(shape.hidden, shape.ffn, shape.ffn_bias)});
    }
  }

  const WeightViews& views() const { return views_; }

 private:
  static TensorView View(const Bf16* data, int rows, int columns) {
    return {.rows = rows, .columns = columns, .data = reinterpret_cast<const std::byte*>(data)};
  }

  std::mt19937 random_;
  std::vector<Bf16> noise_;
  std::vector<Bf16> ones_;
  WeightViews views_;
};

}  // namespace ridge::cuda
