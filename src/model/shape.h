#pragma once

#include <cstdint>
#include <filesystem>
#include <vector>

namespace ridge {

// How positions become rotation angles. Element i of a head pairs with element i + head_dim / 2.
struct Rotary {
  enum class Scaling { kNone, kLinear, kLlama3 };

  double theta = 10000;
  Scaling scaling = Scaling::kNone;
  double factor = 1;
  // For kLlama3 only.
  double low_frequency_factor = 1;
  double high_frequency_factor = 4;
  int original_context = 0;
};

// A decoder-only transformer's dimensions. Families differ only in the data here.
struct ModelShape {
  int layers = 0;
  int hidden = 0;
  int heads = 0;
  int kv_heads = 0;
  int head_dim = 0;
  int ffn = 0;
  int vocab = 0;
  int max_context = 0;
  float norm_epsilon = 1e-5F;
  Rotary rotary;
  bool tied_embeddings = false;
  bool qkv_bias = false;
  bool attention_out_bias = false;
  bool ffn_bias = false;
  bool qk_norm = false;  // An RMS norm over each query and key head, before the rotation.

  int q_width() const { return heads * head_dim; }
  int kv_width() const { return kv_heads * head_dim; }
  int qkv_width() const { return q_width() + 2 * kv_width(); }

  // Elements in the matrices of one layer, of the output head, and of the whole model.
  int64_t layer_parameters() const {
    return int64_t{hidden} * (qkv_width() + q_width() + int64_t{3} * ffn);
  }
  int64_t head_parameters() const { return int64_t{hidden} * vocab; }
  int64_t parameters() const {
    return layers * layer_parameters() + (tied_embeddings ? 1 : 2) * head_parameters();
  }
};

// Reads a Hugging Face config.json. Throws, naming the key, on anything Ridge cannot run exactly.
ModelShape ReadModelShape(const std::filesystem::path& config_json);

// Radians per position for each of the head_dim / 2 pairs, scaling applied.
std::vector<float> RotaryFrequencies(const ModelShape& shape);

}  // namespace ridge
