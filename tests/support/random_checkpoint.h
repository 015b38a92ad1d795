// Writes small checkpoints with random weights, for tests that need a model but no Python.
#pragma once

#include <filesystem>
#include <functional>
#include <optional>
#include <span>
#include <string>

#include "model/shape.h"
#include "model/tensor.h"

namespace ridge {

struct RandomCheckpoint {
  // Of the rotary settings only theta is written. The biases must be those of a family: Qwen2's
  // (qkv_bias alone), Qwen3's (with qk_norm; no ffn_bias) or Llama's (both attention biases or
  // none).
  ModelShape shape;
  DType type = DType::kBf16;
  std::optional<Scales::Per> fp8;  // If set, the layers' projections are E4M3 with such scales.

  // May change a tensor, named as in the file, before it is written.
  std::function<void(const std::string& name, std::span<float> values)> edit;
};

// Writes config.json and model.safetensors. Norms and biases are random too, attention is peaked,
// and logits have a standard deviation of about 2. The same options give the same weights.
void WriteCheckpoint(const RandomCheckpoint& options, const std::filesystem::path& folder);

}  // namespace ridge
