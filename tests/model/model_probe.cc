// Prints what ridge_model reads, as JSON, for the Python tests to compare with Hugging Face's code.
//   model_probe shape CONFIG_JSON | checkpoint FOLDER | weights FOLDER | locate NAME [REVISION]
//               | config NAME

#include <fmt/format.h>

#include <cstdio>
#include <string>
#include <vector>

#include "base/error.h"
#include "base/sha256.h"
#include "model/checkpoint.h"
#include "model/hub.h"

namespace ridge {
namespace {

std::string Describe(const ModelShape& shape) {
  const std::vector<float> narrow = RotaryFrequencies(shape);
  const std::vector<double> frequencies(narrow.begin(), narrow.end());
  return fmt::format(
      R"({{"layers": {}, "hidden": {}, "heads": {}, "kv_heads": {}, "head_dim": {}, "ffn": {}, )"
      R"("vocab": {}, "max_context": {}, "norm_epsilon": {}, "tied": {}, "qkv_bias": {}, )"
      R"("out_bias": {}, "ffn_bias": {}, "qk_norm": {}, "frequencies": [{}]}})",
      shape.layers, shape.hidden, shape.heads, shape.kv_heads, shape.head_dim, shape.ffn,
      shape.vocab, shape.max_context, shape.norm_epsilon, shape.tied_embeddings, shape.qkv_bias,
      shape.attention_out_bias, shape.ffn_bias, shape.qk_norm, fmt::join(frequencies, ", "));
}

// The SHA-256 of each tensor as float32, in the order of transformers' parameters.
std::string Describe(const WeightViews& weights) {
  std::vector<std::string> digests;
  const auto add = [&](const std::optional<TensorView>& tensor) {
    if (!tensor) return;
    std::vector<float> values(tensor->elements());
    ReadFloats(*tensor, 0, tensor->elements(), values.data());
    digests.push_back(Sha256().Add(std::as_bytes(std::span(values))).FinishHex());
  };
  const auto add_linears = [&](std::initializer_list<LinearView> linears) {
    for (const LinearView& linear : linears) {
      add(linear.weight);
      add(linear.bias);
    }
  };
  add(weights.embedding);
  for (const LayerViews& layer : weights.layers) {
    add_linears({layer.q, layer.k, layer.v, layer.attention_out});
    add(layer.q_norm);
    add(layer.k_norm);
    add_linears({layer.gate, layer.up, layer.down});
    add(layer.attention_norm);
    add(layer.ffn_norm);
  }
  add(weights.final_norm);
  add(weights.head);
  return fmt::format(R"(["{}"])", fmt::join(digests, R"(", ")"));
}

std::string Run(const std::vector<std::string>& words) {
  if (words.at(0) == "shape") return Describe(ReadModelShape(words.at(1)));
  if (words[0] == "config") return Describe(ReadModelShape(LocateConfig(words.at(1), {})));
  if (words[0] == "locate") {
    const auto revision = words.size() > 2 ? std::optional(words[2]) : std::nullopt;
    const ModelLocation found = LocateModel(words.at(1), revision);
    return fmt::format(R"({{"folder": "{}", "revision": "{}"}})", found.folder.string(),
                       found.revision);
  }
  const Checkpoint checkpoint(words.at(1));
  if (words[0] == "weights") return Describe(checkpoint.weights());
  return fmt::format(R"({{"shape": {}, "end_tokens": [{}], "fingerprint": "{}"}})",
                     Describe(checkpoint.shape()), fmt::join(checkpoint.end_tokens(), ", "),
                     checkpoint.Fingerprint());
}

}  // namespace
}  // namespace ridge

int main(int argc, char** argv) {
  try {
    fmt::print("{}\n", ridge::Run({argv + 1, argv + argc}));
    return 0;
  } catch (const ridge::Error& error) {
    fmt::print(stderr, "error: {}\n", error.what());
    return 1;
  }
}
