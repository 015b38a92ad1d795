#pragma once

#include <cuda_fp8.h>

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
  // With `fp8_blocks`, the layers are as in a checkpoint with block scales.
  explicit RandomWeights(const ModelShape& shape, bool fp8_blocks = false)
      : ones_(shape.hidden + shape.head_dim, Bf16::From(1)) {
    constexpr size_t kPeriod = 1000003;
    std::normal_distribution<float> normal(0, 1 / std::sqrt(static_cast<float>(shape.hidden)));
    const auto fill = [](auto& array, size_t size, auto draw) {
      array.resize(size + kPeriod);
      std::generate_n(array.begin(), kPeriod, draw);
      for (size_t i = kPeriod; i < array.size(); i += kPeriod) {
        std::copy_n(array.begin(), std::min(+kPeriod, array.size() - i), array.begin() + i);
      }
    };
    fill(noise_, std::max(shape.head_parameters(), shape.layer_parameters()),
         [&] { return Bf16::From(normal(random_)); });
    if (fp8_blocks) {
      fill(codes_, shape.layer_parameters(),
           [&] { return std::byte{__nv_fp8_e4m3(normal(random_) / kScale).__x}; });
      scales_.resize(shape.layer_parameters() / kScaleBlock, kScale);
    }
    const auto noise = [&](int rows, int columns) {
      return View(&noise_[random_() % kPeriod], rows, columns);
    };
    const auto linear = [&](int outputs, int inputs, bool bias) {
      LinearView view{noise(outputs, inputs),
                      bias ? std::optional(noise(1, outputs)) : std::nullopt};
      if (fp8_blocks) {
        view.weight.type = DType::kE4M3;
        view.weight.data = &codes_[random_() % kPeriod];
        view.weight.scales = {.per = Scales::Per::kBlock,
                              .data = reinterpret_cast<const std::byte*>(scales_.data())};
      }
      return view;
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
  static constexpr float kScale = 0x1p-9F;

  static TensorView View(const Bf16* data, int rows, int columns) {
    return {.rows = rows, .columns = columns, .data = reinterpret_cast<const std::byte*>(data)};
  }

  std::mt19937 random_;
  std::vector<Bf16> noise_;
  std::vector<Bf16> ones_;
  std::vector<std::byte> codes_;
  std::vector<float> scales_;
  WeightViews views_;
};

}  // namespace ridge::cuda
