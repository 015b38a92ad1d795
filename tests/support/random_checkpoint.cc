#include "support/random_checkpoint.h"

#include <fmt/format.h>

#include <bit>
#include <cmath>
#include <fstream>
#include <random>
#include <vector>

#include "base/bf16.h"
#include "base/units.h"

namespace ridge {
namespace {

// Attention scores have the square of this as their standard deviation.
constexpr float kQueryKeyGain = 1.6F;

// The size of the residual stream: small enough for the norms' epsilon to matter.
constexpr float kResidual = 1.0F / 64;

template <typename T>
void Append(std::string& bytes, T value) {
  bytes.append(reinterpret_cast<const char*>(&value), sizeof value);
}

// Truncates. The factor moves the exponent to F16's bias, subnormals included.
uint16_t ToF16(float value) {
  const auto word = std::bit_cast<uint32_t>(value * 0x1p-112F);
  return ((word >> 16) & 0x8000) | ((word >> 13) & 0x7fff);
}

class TensorWriter {
 public:
  explicit TensorWriter(const RandomCheckpoint& options) : options_(options) {}

  void Add(const std::string& name, const std::vector<int>& dims, float mean, float deviation) {
    std::vector<float> values(dims.size() == 1 ? dims[0] : dims[0] * dims[1]);
    const float reach = deviation * std::sqrt(3.0F);
    std::uniform_real_distribution<float> draw(mean - reach, mean + reach);
    for (float& value : values) value = draw(random_);
    if (options_.edit) options_.edit(name, values);

    const size_t begin = data_.size();
    for (const float value : values) {
      if (options_.type == DType::kBf16) Append(data_, Bf16::From(value));
      if (options_.type == DType::kF16) Append(data_, ToF16(value));
      if (options_.type == DType::kF32) Append(data_, value);
    }
    constexpr const char* kTypeNames[] = {"BF16", "F16", "F32"};
    List(name, kTypeNames[static_cast<int>(options_.type)], dims, begin);
  }

  // Turns inputs of size 1 into outputs of size `gain`.
  void AddLinear(const std::string& name, int outputs, int inputs, float gain, bool bias) {
    const float deviation = gain / std::sqrt(static_cast<float>(inputs));
    if (options_.fp8) {
      AddFp8(name + ".weight", outputs, inputs, deviation);
    } else {
      Add(name + ".weight", {outputs, inputs}, 0, deviation);
    }
    if (bias) Add(name + ".bias", {outputs}, 0, gain / 2);
  }

  void AddNorm(const std::string& name, int width, float gain) {
    Add(name + ".weight", {width}, gain, gain / 4);
  }

  void Write(const std::filesystem::path& path) const {
    const std::string header = fmt::format("{{{}}}", fmt::join(entries_, ","));
    std::string length;
    Append(length, uint64_t{header.size()});
    std::ofstream(path, std::ios::binary) << length << header << data_;
  }

 private:
  void List(const std::string& name, const char* type, const std::vector<int>& dims, size_t begin) {
    entries_.push_back(fmt::format(R"("{}":{{"dtype":"{}","shape":[{}],"data_offsets":[{},{}]}})",
                                   name, type, fmt::join(dims, ","), begin, data_.size()));
  }

  // Random bytes, less the NaNs, under scales that differ widely.
  void AddFp8(const std::string& name, int outputs, int inputs, float deviation) {
    constexpr float kDeviationOfBytes = 100;
    const size_t begin = data_.size();
    for (int i = 0; i < outputs * inputs; ++i) {
      Append(data_, static_cast<uint8_t>(random_() % 0x7f + random_() % 2 * 0x80));
    }
    List(name, "F8_E4M3", {outputs, inputs}, begin);
    std::vector<int> dims = {options_.fp8 == Scales::Per::kRow ? outputs : 1, 1};
    if (options_.fp8 == Scales::Per::kBlock) {
      dims = {CeilDiv(outputs, kScaleBlock), CeilDiv(inputs, kScaleBlock)};
    }
    Add(name + "_scale", dims, deviation / kDeviationOfBytes, deviation / kDeviationOfBytes / 3);
  }

  const RandomCheckpoint& options_;
  std::mt19937 random_;
  std::vector<std::string> entries_;
  std::string data_;
};

std::string Config(const ModelShape& shape, bool fp8) {
  const bool qwen2 = shape.qkv_bias && !shape.attention_out_bias;
  return fmt::format(
      R"({{"architectures": ["{}ForCausalLM"], "model_type": "{}", "hidden_act": "silu",
           "num_hidden_layers": {}, "hidden_size": {}, "num_attention_heads": {},
           "num_key_value_heads": {}, "head_dim": {}, "intermediate_size": {}, "vocab_size": {},
           "max_position_embeddings": {}, "rms_norm_eps": {}, "rope_theta": {},
           "tie_word_embeddings": {}, "attention_bias": {}, "mlp_bias": {},
           "quantization_config": {}}})",
      shape.qk_norm ? "Qwen3" : (qwen2 ? "Qwen2" : "Llama"),
      shape.qk_norm ? "qwen3" : (qwen2 ? "qwen2" : "llama"), shape.layers, shape.hidden,
      shape.heads, shape.kv_heads, shape.head_dim, shape.ffn, shape.vocab, shape.max_context,
      shape.norm_epsilon, shape.rotary.theta, shape.tied_embeddings, shape.attention_out_bias,
      shape.ffn_bias, fp8 ? R"({"quant_method": "fp8"})" : "null");
}

}  // namespace

void WriteCheckpoint(const RandomCheckpoint& options, const std::filesystem::path& folder) {
  const ModelShape& shape = options.shape;
  const int hidden = shape.hidden;
  TensorWriter tensors(options);
  tensors.Add("model.embed_tokens.weight", {shape.vocab, hidden}, 0, kResidual);
  for (int layer = 0; layer < shape.layers; ++layer) {
    const std::string root = fmt::format("model.layers.{}.", layer);
    const std::string attention = root + "self_attn.";
    tensors.AddNorm(root + "input_layernorm", hidden, 1);
    tensors.AddLinear(attention + "q_proj", shape.q_width(), hidden, kQueryKeyGain, shape.qkv_bias);
    tensors.AddLinear(attention + "k_proj", shape.kv_width(), hidden, kQueryKeyGain,
                      shape.qkv_bias);
    tensors.AddLinear(attention + "v_proj", shape.kv_width(), hidden, 1, shape.qkv_bias);
    if (shape.qk_norm) {
      tensors.AddNorm(attention + "q_norm", shape.head_dim, kQueryKeyGain);
      tensors.AddNorm(attention + "k_norm", shape.head_dim, kQueryKeyGain);
    }
    tensors.AddLinear(attention + "o_proj", hidden, shape.q_width(), kResidual,
                      shape.attention_out_bias);
    tensors.AddNorm(root + "post_attention_layernorm", hidden, 1);
    tensors.AddLinear(root + "mlp.gate_proj", shape.ffn, hidden, 1, shape.ffn_bias);
    tensors.AddLinear(root + "mlp.up_proj", shape.ffn, hidden, 1, shape.ffn_bias);
    tensors.AddLinear(root + "mlp.down_proj", hidden, shape.ffn, kResidual, shape.ffn_bias);
  }
  // With a mean of zero here, a tied head does not just predict its input again.
  tensors.Add("model.norm.weight", {hidden}, 0,
              2 / (kResidual * std::sqrt(static_cast<float>(hidden))));
  if (!shape.tied_embeddings) tensors.Add("lm_head.weight", {shape.vocab, hidden}, 0, kResidual);

  tensors.Write(folder / "model.safetensors");
  std::ofstream(folder / "config.json") << Config(shape, options.fp8.has_value());
}

}  // namespace ridge
