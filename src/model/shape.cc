#include "model/shape.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numbers>

#include "base/quote.h"
#include "model/json_object.h"
#include "model/quantization.h"

namespace ridge {
namespace {

// Far above any published model, and low enough that no width or parameter count overflows.
constexpr int kMaxLayers = 1 << 10;
constexpr int kMaxHeads = 1 << 10;
constexpr int kMaxHeadDim = 1 << 10;
constexpr int kMaxWidth = 1 << 20;
constexpr int kMaxVocab = 1 << 22;
constexpr int kMaxContext = 1 << 24;  // Beyond it, float32 no longer tells positions apart.

constexpr int kDefaultWindow = 4096;
constexpr int kDefaultFullAttentionLayers = 28;

enum class Window { kNever, kEveryLayer, kUpperLayersIfEnabled };

// What transformers builds for an architecture, and what it assumes of keys that are absent.
struct Family {
  std::string_view architecture;
  std::string_view model_type;
  // A kv_heads or head_dim of 0 follows from the other dimensions.
  ModelShape defaults;
  bool reads_attention_bias = false;
  bool reads_mlp_bias = false;
  Window window = Window::kNever;
};

constexpr std::array kFamilies = {
    Family{.architecture = "LlamaForCausalLM",
           .model_type = "llama",
           .defaults = {.ffn = 11008, .vocab = 32000, .max_context = 2048},
           .reads_attention_bias = true,
           .reads_mlp_bias = true},
    Family{.architecture = "MistralForCausalLM",
           .model_type = "mistral",
           .defaults = {.kv_heads = 8, .ffn = 14336, .vocab = 32000, .max_context = 131072},
           .window = Window::kEveryLayer},
    Family{
        .architecture = "Qwen2ForCausalLM",
        .model_type = "qwen2",
        .defaults =
            {.kv_heads = 32, .ffn = 22016, .vocab = 151936, .max_context = 32768, .qkv_bias = true},
        .window = Window::kUpperLayersIfEnabled},
    Family{.architecture = "Qwen3ForCausalLM",
           .model_type = "qwen3",
           .defaults = {.kv_heads = 32,
                        .head_dim = 128,
                        .ffn = 22016,
                        .vocab = 151936,
                        .max_context = 32768,
                        .qk_norm = true},
           .reads_attention_bias = true,
           .window = Window::kUpperLayersIfEnabled},
};

// transformers picks the code by model_type; `architectures` says which head the weights are for.
const Family& FindFamily(const JsonObject& config) {
  const std::vector<std::string> architectures = config.Texts("architectures");
  const std::optional<std::string> type = config.Text("model_type");
  if (architectures.empty() && !type) {
    throw config.Invalid("architectures", "is missing, so this is not a model's config.json");
  }
  std::string supported;
  for (const Family& family : kFamilies) {
    if (architectures.empty() ? family.model_type == type
                              : family.architecture == architectures[0]) {
      if (type.value_or(std::string(family.model_type)) == family.model_type) return family;
      throw config.Unsupported("model_type",
                               fmt::format("is {}, but {} needs \"{}\"", Quoted(*type),
                                           family.architecture, family.model_type));
    }
    supported += fmt::format("{}{}", supported.empty() ? "" : ", ", family.architecture);
  }
  throw config.Unsupported(
      architectures.empty() ? "model_type" : "architectures",
      fmt::format("names {}, an unsupported architecture; Ridge runs {}",
                  Quoted(architectures.empty() ? *type : architectures[0]), supported));
}

void RefuseOtherArithmetic(const JsonObject& config) {
  DeclaresFp8(config);  // For its refusals.
  const std::string activation = config.Text("hidden_act").value_or("silu");
  if (activation != "silu" && activation != "swish") {
    throw config.Unsupported(
        "hidden_act", fmt::format("is {}, but only \"silu\" is supported", Quoted(activation)));
  }
  if (!config.Flag("is_causal").value_or(true)) {
    throw config.Unsupported("is_causal", "is false, but only causal attention is supported");
  }
}

bool AnyLayerSlides(const JsonObject& config, Window window, int layers) {
  if (window == Window::kNever) return false;
  const std::vector<std::string> types = config.Texts("layer_types");
  for (const std::string& type : types) {
    if (type != "full_attention" && type != "sliding_attention") {
      throw config.Unsupported(
          "layer_types",
          fmt::format("holds {}, but only \"full_attention\" is supported", Quoted(type)));
    }
  }
  if (window == Window::kUpperLayersIfEnabled && !config.Flag("use_sliding_window").value_or(false))
    return false;
  if (!types.empty()) return std::ranges::count(types, "sliding_attention") > 0;
  if (window == Window::kEveryLayer) return true;
  const std::vector<int64_t> full_layers = config.Integers("max_window_layers");
  return layers > (full_layers.empty() ? kDefaultFullAttentionLayers : full_layers[0]);
}

void RefuseSlidingWindow(const JsonObject& config, const Family& family, const ModelShape& shape) {
  if (!AnyLayerSlides(config, family.window, shape.layers) || config.HasNull("sliding_window"))
    return;
  const int window = config.Count("sliding_window", 1 << 30).value_or(kDefaultWindow);
  if (window >= shape.max_context) return;
  throw config.Unsupported(
      "sliding_window",
      fmt::format("is {0} in a context of {1}, but sliding windows are not supported; to run "
                  "exactly within the window, set max_position_embeddings to {0}",
                  window, shape.max_context));
}

Rotary ReadRotary(const JsonObject& config, int max_context) {
  // The older key wins unless it is empty. Values inside either win over those beside it.
  std::optional<JsonObject> rope = config.Object("rope_scaling");
  if (!rope || rope->Keys().empty()) rope = config.Object("rope_parameters");
  const auto holder = [&](const char* key) -> const JsonObject& {
    return rope && rope->Has(key) ? *rope : config;
  };

  constexpr const char* kPartial = "partial_rotary_factor";
  if (const double share = holder(kPartial).Positive(kPartial).value_or(1); share != 1) {
    throw holder(kPartial).Unsupported(kPartial,
                                       fmt::format("is {}, but only 1 is supported", share));
  }
  Rotary rotary;
  rotary.theta = holder("rope_theta").Positive("rope_theta").value_or(rotary.theta);
  if (!rope) return rotary;
  if (rope->Has("full_attention")) {
    throw rope->Unsupported("full_attention",
                            "is set, but rotary settings for each type of layer are not supported");
  }

  const char* kind_key = rope->Has("rope_type") ? "rope_type" : "type";
  const std::string kind = rope->Text(kind_key).value_or("default");
  if (kind == "default") return rotary;
  if (kind != "linear" && kind != "llama3") {
    throw rope->Unsupported(
        kind_key,
        fmt::format(
            "is {}, but the supported kinds of rotary scaling are default, linear and llama3",
            Quoted(kind)));
  }
  rotary.scaling = kind == "linear" ? Rotary::Scaling::kLinear : Rotary::Scaling::kLlama3;
  rotary.factor = rope->Require(&JsonObject::Positive, "factor");
  if (rotary.scaling == Rotary::Scaling::kLinear) return rotary;

  rotary.low_frequency_factor = rope->Require(&JsonObject::Positive, "low_freq_factor");
  rotary.high_frequency_factor = rope->Require(&JsonObject::Positive, "high_freq_factor");
  if (rotary.high_frequency_factor < rotary.low_frequency_factor) {
    throw rope->Invalid("high_freq_factor",
                        fmt::format("is {}, below low_freq_factor ({})",
                                    rotary.high_frequency_factor, rotary.low_frequency_factor));
  }
  // For this key alone, transformers prefers the outer value.
  constexpr const char* kOriginal = "original_max_position_embeddings";
  rotary.original_context =
      (config.Has(kOriginal) ? config : *rope).Count(kOriginal, kMaxContext).value_or(max_context);
  return rotary;
}

void ReadHeads(const JsonObject& config, ModelShape& shape) {
  shape.heads = config.Count("num_attention_heads", kMaxHeads).value_or(32);
  if (shape.kv_heads == 0 || config.HasNull("num_key_value_heads")) shape.kv_heads = shape.heads;
  shape.kv_heads = config.Count("num_key_value_heads", kMaxHeads).value_or(shape.kv_heads);
  if (shape.heads % shape.kv_heads != 0) {
    throw config.Invalid("num_key_value_heads",
                         fmt::format("is {}, which does not divide num_attention_heads ({})",
                                     shape.kv_heads, shape.heads));
  }
  if (shape.head_dim == 0) shape.head_dim = shape.hidden / shape.heads;
  shape.head_dim = config.Count("head_dim", kMaxHeadDim).value_or(shape.head_dim);
  if (shape.head_dim == 0 || shape.head_dim > kMaxHeadDim || shape.head_dim % 2 != 0) {
    throw config.Invalid("head_dim",
                         fmt::format("comes to {}, but must be an even number from 2 to {}",
                                     shape.head_dim, kMaxHeadDim));
  }
}

// Long waves are slowed by the whole factor, short ones not at all, and those between in part.
float ScaleAsLlama3(float frequency, const Rotary& rotary) {
  const auto narrow = [](double value) { return static_cast<float>(value); };
  const double low = rotary.low_frequency_factor;
  const double high = rotary.high_frequency_factor;
  const double context = rotary.original_context;
  // PyTorch divides a number by a tensor through the tensor's reciprocal.
  const float wavelength = 1 / frequency * narrow(2 * std::numbers::pi);
  if (wavelength > narrow(context / low)) return frequency / narrow(rotary.factor);
  if (wavelength < narrow(context / high)) return frequency;
  const float kept = (1 / wavelength * narrow(context) - narrow(low)) / narrow(high - low);
  return (1 - kept) * frequency / narrow(rotary.factor) + kept * frequency;
}

}  // namespace

ModelShape ReadModelShape(const std::filesystem::path& config_json) {
  const JsonObject config = JsonObject::Read(config_json);
  const Family& family = FindFamily(config);
  RefuseOtherArithmetic(config);

  ModelShape shape = family.defaults;
  shape.layers = config.Count("num_hidden_layers", kMaxLayers).value_or(32);
  shape.hidden = config.Count("hidden_size", kMaxWidth).value_or(4096);
  shape.ffn = config.Count("intermediate_size", kMaxWidth).value_or(shape.ffn);
  shape.vocab = config.Count("vocab_size", kMaxVocab).value_or(shape.vocab);
  shape.max_context =
      config.Count("max_position_embeddings", kMaxContext).value_or(shape.max_context);
  ReadHeads(config, shape);
  shape.norm_epsilon = static_cast<float>(config.Positive("rms_norm_eps").value_or(1e-6));
  shape.rotary = ReadRotary(config, shape.max_context);
  shape.tied_embeddings = config.Flag("tie_word_embeddings").value_or(false);
  if (family.reads_attention_bias) {
    shape.qkv_bias = shape.attention_out_bias = config.Flag("attention_bias").value_or(false);
  }
  if (family.reads_mlp_bias) shape.ffn_bias = config.Flag("mlp_bias").value_or(false);
  RefuseSlidingWindow(config, family, shape);
  return shape;
}

// Each step rounds to float32 where transformers does: at position 100,000, one unit in a
// frequency's last place is a visible angle.
std::vector<float> RotaryFrequencies(const ModelShape& shape) {
  const Rotary& rotary = shape.rotary;
  const double theta = static_cast<float>(rotary.theta);
  std::vector<float> frequencies;
  for (int i = 0; i < shape.head_dim; i += 2) {
    const float exponent = static_cast<float>(i) / static_cast<float>(shape.head_dim);
    float frequency = 1 / static_cast<float>(std::pow(theta, exponent));
    if (rotary.scaling == Rotary::Scaling::kLinear) frequency /= static_cast<float>(rotary.factor);
    if (rotary.scaling == Rotary::Scaling::kLlama3) frequency = ScaleAsLlama3(frequency, rotary);
    frequencies.push_back(frequency);
  }
  return frequencies;
}

}  // namespace ridge
