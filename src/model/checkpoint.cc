#include "model/checkpoint.h"

#include <fmt/format.h>
#include <spdlog/spdlog.h>

#include <algorithm>
#include <array>
#include <cstring>

#include "base/quote.h"
#include "base/sha256.h"
#include "base/units.h"
#include "model/json_object.h"
#include "model/quantization.h"
#include "model/safetensors.h"

namespace ridge {
namespace {

namespace fs = std::filesystem;

constexpr const char* kEmbedding = "model.embed_tokens.weight";
constexpr const char* kHead = "lm_head.weight";

// A dangling link counts, so that reading it reports the fault.
bool IsPresent(const fs::path& path) {
  std::error_code ignored;
  return fs::exists(fs::symlink_status(path, ignored));
}

// Says what a folder that lacks `missing` holds instead.
Error NotACheckpoint(const fs::path& folder, std::string_view missing) {
  std::string_view advice = "name the folder that holds a model's config.json and weights";
  std::error_code ignored;
  for (const fs::path& file : fs::directory_iterator(folder, ignored)) {
    const fs::path type = file.extension();
    if (type == ".gguf") {
      advice = "GGUF files are not supported, so use the model's safetensors release";
    } else if (type == ".pth" ||
               (type == ".bin" && file.filename().string().starts_with("pytorch_model"))) {
      advice =
          "PyTorch .bin and .pth files are not supported, so convert them to safetensors with "
          "transformers' save_pretrained()";
    } else if (file.filename() == "snapshots") {
      advice =
          "it is part of a Hugging Face cache, so give the model's hub name or a folder under "
          "snapshots/";
    }
  }
  return {ErrorCode::kNotFound, "{} has no {}; {}", folder.string(), missing, advice};
}

ModelShape ReadFolderShape(const fs::path& folder) {
  std::error_code failure;
  if (!fs::is_directory(folder, failure)) {
    throw Error(
        ErrorCode::kNotFound, "cannot open the model folder {}: {}", folder.string(),
        failure
            ? failure.message()
            : "it is a file; name the folder that holds config.json and the safetensors weights");
  }
  if (IsPresent(folder / "adapter_config.json")) {
    throw Error(ErrorCode::kUnimplemented,
                "{} holds a LoRA adapter (adapter_config.json), which is not supported; merge it "
                "into its base model with PEFT's merge_and_unload()",
                folder.string());
  }
  if (!IsPresent(folder / "config.json")) throw NotACheckpoint(folder, "config.json");
  return ReadModelShape(folder / "config.json");
}

StoredTensors MapFolder(const fs::path& folder) {
  if (IsPresent(folder / kWeightsFile)) return MapSafetensors(folder / kWeightsFile);
  if (!IsPresent(folder / kWeightsIndexFile)) {
    throw NotACheckpoint(folder, fmt::format("{} or {}", kWeightsFile, kWeightsIndexFile));
  }
  StoredTensors tensors;
  for (const std::string& name : ReadShardNames(folder / kWeightsIndexFile)) {
    StoredTensors shard = MapSafetensors(folder / name);
    tensors.merge(shard);
    if (shard.empty()) continue;
    const auto& [repeated, tensor] = *shard.begin();
    throw Error(ErrorCode::kDataLoss, "tensor {} is in both {} and {}; download the model again",
                Quoted(repeated), tensors.at(repeated).file, tensor.file);
  }
  return tensors;
}

DType TypeOf(const StoredTensor& tensor, const std::string& name, bool may_be_fp8) {
  if (tensor.dtype == "F8_E4M3" && may_be_fp8) return DType::kE4M3;
  if (tensor.dtype == "BF16") return DType::kBf16;
  if (tensor.dtype == "F16") return DType::kF16;
  if (tensor.dtype == "F32") return DType::kF32;
  throw Error(ErrorCode::kUnimplemented,
              "{}: tensor {} has dtype {}, but only BF16, F16 and F32 are supported, and F8_E4M3 "
              "for the projections of a model with a quantization_config",
              tensor.file, name, Quoted(tensor.dtype));
}

// Empty if no kind of scales for `weight` has that shape.
std::optional<Scales::Per> KindOfScales(const std::vector<int64_t>& shape,
                                        const TensorView& weight) {
  using Shape = std::vector<int64_t>;
  if (shape.empty() || shape == Shape{1} || shape == Shape{1, 1}) return Scales::Per::kTensor;
  if (shape == Shape{weight.rows} || shape == Shape{weight.rows, 1}) return Scales::Per::kRow;
  const auto blocks = [](int64_t size) { return CeilDiv<int64_t>(size, kScaleBlock); };
  if (shape == Shape{blocks(weight.rows), blocks(weight.columns)}) return Scales::Per::kBlock;
  return std::nullopt;
}

bool AreIdentical(const TensorView& a, const TensorView& b) {
  return a.type == b.type && std::memcmp(a.data, b.data, a.bytes()) == 0;
}

std::vector<TokenId> ReadEndTokens(const fs::path& folder, int vocab) {
  std::vector<TokenId> tokens;
  std::vector<bool> seen(vocab);
  for (const char* name : {"config.json", "generation_config.json"}) {
    if (!IsPresent(folder / name)) continue;
    for (const int64_t id : JsonObject::Read(folder / name).Integers("eos_token_id")) {
      // An id outside the vocabulary, such as -1 for "none", can never be sampled.
      if (id < 0 || id >= vocab || seen[id]) continue;
      seen[id] = true;
      tokens.push_back(static_cast<TokenId>(id));
    }
  }
  return tokens;
}

// Short runs, spread evenly from the first element to the last, as floats.
void AddSamples(const TensorView& tensor, Sha256& hash) {
  constexpr int64_t kRuns = 8;
  std::array<float, 256> run;
  const int64_t count = std::min<int64_t>(run.size(), tensor.elements());
  for (int64_t i = 0; i < kRuns; ++i) {
    const int64_t first = (tensor.elements() - count) * i / (kRuns - 1);
    const size_t width = ElementBytes(tensor.type);
    Prefetch({tensor.data + first * width, count * width});
    ReadFloats(tensor, first, count, run.data());
    hash.AddField('w', std::as_bytes(std::span(run).first(count)));
  }
}

}  // namespace

// The folder's tensors. Each is taken once, by the name and shape that config.json implies.
class Checkpoint::Files {
 public:
  explicit Files(const fs::path& folder)
      : folder_(folder),
        fp8_(DeclaresFp8(JsonObject::Read(folder / "config.json"))),
        left_(MapFolder(folder)) {}

  bool Has(const std::string& name) const { return left_.contains(name); }

  TensorView Take(const std::string& name, const std::vector<int64_t>& shape,
                  bool may_be_fp8 = false) {
    if (!Has(name)) {
      throw Error(ErrorCode::kDataLoss,
                  "{}: the weights lack tensor {}, which config.json calls for{}", folder_.string(),
                  name, name == kHead ? " because tie_word_embeddings is not true" : "");
    }
    const StoredTensor& tensor = taken_.insert(left_.extract(name)).position->second;
    const TensorView view = {.type = TypeOf(tensor, name, may_be_fp8),
                             .rows = shape.size() <= 1 ? 1 : shape.front(),
                             .columns = shape.empty() ? 1 : shape.back(),
                             .data = tensor.bytes.data()};
    if (tensor.shape != shape) {
      throw Error(ErrorCode::kDataLoss,
                  "{}: tensor {} has shape [{}], but config.json implies [{}]", tensor.file, name,
                  Printable(fmt::to_string(fmt::join(tensor.shape, ", "))), fmt::join(shape, ", "));
    }
    if (tensor.bytes.size() != view.bytes()) {
      throw Error(
          ErrorCode::kDataLoss,
          "{} is corrupt: tensor {} needs {} bytes, but has {}; delete it and download it again",
          tensor.file, name, view.bytes(), tensor.bytes.size());
    }
    return view;
  }

  // Despite its name, a weight_scale_inv multiplies the weights, as a weight_scale does.
  TensorView TakeProjection(const std::string& name, const std::vector<int64_t>& shape) {
    TensorView weight = Take(name, shape, fp8_);
    const std::string scales = name + (Has(name + "_scale_inv") ? "_scale_inv" : "_scale");
    if (weight.type != DType::kE4M3) {
      if (!Has(scales)) return weight;
      throw Error(ErrorCode::kUnimplemented,
                  "{}: tensor {} has scales, which are supported only for F8_E4M3",
                  folder_.string(), name);
    }
    const auto stored = Has(scales) ? left_.at(scales).shape : std::vector<int64_t>();
    const std::optional<Scales::Per> kind = KindOfScales(stored, weight);
    if (!kind) {
      throw Error(ErrorCode::kUnimplemented,
                  "{0}: tensor {1} has shape [{2}], but a scale must cover a whole tensor, a row "
                  "or a {3}x{3} block of [{4}]",
                  folder_.string(), scales, Printable(fmt::to_string(fmt::join(stored, ", "))),
                  kScaleBlock, fmt::join(shape, ", "));
    }
    const TensorView values = Take(scales, stored);
    weight.scales = {.per = *kind, .type = values.type, .data = values.data};
    return weight;
  }

  LayerViews TakeLayer(const ModelShape& shape, int index) {
    const std::string prefix = fmt::format("model.layers.{}.", index);
    const auto norm = [&](const char* name, int width) {
      return Take(prefix + name + ".weight", {width});
    };
    const auto linear = [&](const char* name, int outputs, int inputs, bool has_bias) {
      LinearView view = {.weight = TakeProjection(prefix + name + ".weight", {outputs, inputs})};
      if (has_bias) view.bias = Take(prefix + name + ".bias", {outputs});
      return view;
    };
    LayerViews layer = {
        .attention_norm = norm("input_layernorm", shape.hidden),
        .q = linear("self_attn.q_proj", shape.q_width(), shape.hidden, shape.qkv_bias),
        .k = linear("self_attn.k_proj", shape.kv_width(), shape.hidden, shape.qkv_bias),
        .v = linear("self_attn.v_proj", shape.kv_width(), shape.hidden, shape.qkv_bias),
        .attention_out =
            linear("self_attn.o_proj", shape.hidden, shape.q_width(), shape.attention_out_bias),
        .ffn_norm = norm("post_attention_layernorm", shape.hidden),
        .gate = linear("mlp.gate_proj", shape.ffn, shape.hidden, shape.ffn_bias),
        .up = linear("mlp.up_proj", shape.ffn, shape.hidden, shape.ffn_bias),
        .down = linear("mlp.down_proj", shape.hidden, shape.ffn, shape.ffn_bias)};
    if (shape.qk_norm) {
      layer.q_norm = norm("self_attn.q_norm", shape.head_dim);
      layer.k_norm = norm("self_attn.k_norm", shape.head_dim);
    }
    return layer;
  }

  // transformers skips them too, but they can mean that config.json belongs to another model.
  void WarnOfUnused() {
    // Older checkpoints store the rotary frequencies, which follow from the config. Activations are
    // scaled as they come, and KV is not quantized.
    for (const char* ending : {".inv_freq", ".input_scale", ".k_scale", ".v_scale", ".kv_scale"}) {
      std::erase_if(left_, [&](const auto& entry) { return entry.first.ends_with(ending); });
    }
    if (left_.empty()) return;
    spdlog::warn("{}: config.json has no use for {} of the tensors, such as {}", folder_.string(),
                 left_.size(), Quoted(left_.begin()->first));
  }

 private:
  fs::path folder_;
  bool fp8_;
  StoredTensors left_;
  StoredTensors taken_;
};

Checkpoint::Checkpoint(const fs::path& folder)
    : shape_(ReadFolderShape(folder)),
      files_(std::make_unique<Files>(folder)),
      end_tokens_(ReadEndTokens(folder, shape_.vocab)) {
  // As in transformers, a tied pair may be stored under either name, and if both are stored and
  // they differ, the tensors overrule the config.
  const std::vector<int64_t> table = {shape_.vocab, shape_.hidden};
  const bool stored_as_head =
      shape_.tied_embeddings && !files_->Has(kEmbedding) && files_->Has(kHead);
  weights_.embedding = files_->Take(stored_as_head ? kHead : kEmbedding, table);
  if (!shape_.tied_embeddings || files_->Has(kHead)) {
    const TensorView head = files_->TakeProjection(kHead, table);
    shape_.tied_embeddings = shape_.tied_embeddings && AreIdentical(head, weights_.embedding);
    if (!shape_.tied_embeddings) weights_.head = head;
  }
  for (int i = 0; i < shape_.layers; ++i) weights_.layers.push_back(files_->TakeLayer(shape_, i));
  weights_.final_norm = files_->Take("model.norm.weight", {shape_.hidden});
  files_->WarnOfUnused();
}

Checkpoint::~Checkpoint() = default;

std::string Checkpoint::Fingerprint() const {
  const Rotary& rotary = shape_.rotary;
  Sha256 hash;
  hash.AddField('s', fmt::format("{} {} {} {} {} {} {} {} {:a}", shape_.layers, shape_.hidden,
                                 shape_.heads, shape_.kv_heads, shape_.head_dim, shape_.ffn,
                                 shape_.vocab, shape_.max_context, shape_.norm_epsilon));
  hash.AddField('r', fmt::format("{} {:a} {:a} {:a} {:a} {}", static_cast<int>(rotary.scaling),
                                 rotary.theta, rotary.factor, rotary.low_frequency_factor,
                                 rotary.high_frequency_factor, rotary.original_context));
  const auto add = [&](const std::optional<TensorView>& tensor) {
    hash.AddField('t', "");  // Marks the place even of a tensor that is absent.
    if (tensor) AddSamples(*tensor, hash);
  };
  add(weights_.embedding);
  for (const LayerViews& layer : weights_.layers) {
    add(layer.attention_norm);
    add(layer.q_norm);
    add(layer.k_norm);
    add(layer.ffn_norm);
    for (const LinearView* linear : layer.linears()) {
      add(linear->weight);
      add(linear->bias);
    }
  }
  add(weights_.final_norm);
  add(weights_.head.value_or(weights_.embedding));
  return hash.FinishHex();
}

}  // namespace ridge
