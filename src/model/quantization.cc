#include "model/quantization.h"

#include <fmt/format.h>

#include <algorithm>
#include <initializer_list>

#include "base/quote.h"
#include "model/tensor.h"

namespace ridge {
namespace {

Error NotFp8(const JsonObject& holder, const std::string& key, std::string_view found) {
  return holder.Unsupported(
      key, fmt::format("is {0}, but the only quantization supported is FP8 (E4M3) with a scale for "
                       "each tensor, channel or {1}x{1} block; use the model's FP8 or BF16 release",
                       found, kScaleBlock));
}

// An absent key is taken to have the value `otherwise`.
std::string ExpectOneOf(const JsonObject& holder, const std::string& key,
                        std::initializer_list<std::string_view> known,
                        const std::string& otherwise = "") {
  std::string value = holder.Text(key).value_or(otherwise);
  if (std::ranges::count(known, value) > 0) return value;
  throw NotFp8(holder, key, holder.Has(key) ? Quoted(value) : "missing");
}

void CheckBlock(const JsonObject& holder, const std::string& key) {
  const std::vector<int64_t> block = holder.Integers(key);
  if (block.empty() || block == std::vector<int64_t>{kScaleBlock, kScaleBlock}) return;
  throw NotFp8(holder, key, Printable(fmt::format("[{}]", fmt::join(block, ", "))));
}

void CheckCompressedTensors(const JsonObject& settings) {
  // Older checkpoints call the same layout naive-quantized.
  ExpectOneOf(settings, "format", {"float-quantized", "naive-quantized"});
  if (const auto sparsity = settings.Object("sparsity_config")) {
    ExpectOneOf(*sparsity, "format", {"dense"}, "dense");
  }
  if (const auto transforms = settings.Object("transform_config");
      transforms && !transforms->Keys().empty()) {
    throw NotFp8(settings, "transform_config", "set");
  }
  const JsonObject groups = settings.Require(&JsonObject::Object, "config_groups");
  for (const std::string& name : groups.Keys()) {
    const auto weights = groups.Require(&JsonObject::Object, name).Object("weights");
    if (!weights) continue;
    ExpectOneOf(*weights, "type", {"float"});
    if (const int bits = weights->Count("num_bits", 64).value_or(8); bits != 8) {
      throw NotFp8(*weights, "num_bits", std::to_string(bits));
    }
    if (!weights->Flag("symmetric").value_or(true)) throw NotFp8(*weights, "symmetric", "false");
    ExpectOneOf(*weights, "strategy", {"tensor", "channel", "block"}, "tensor");
    CheckBlock(*weights, "block_structure");
  }
}

}  // namespace

bool DeclaresFp8(const JsonObject& config) {
  for (const char* key : {"quantization", "compression_config"}) {
    if (config.Has(key)) throw NotFp8(config, key, "set");
  }
  const std::optional<JsonObject> settings = config.Object("quantization_config");
  if (!settings) return false;
  if (ExpectOneOf(*settings, "quant_method", {"fp8", "compressed-tensors"}) == "fp8") {
    ExpectOneOf(*settings, "fmt", {"e4m3"}, "e4m3");
    CheckBlock(*settings, "weight_block_size");
  } else {
    CheckCompressedTensors(*settings);
  }
  return true;
}

}  // namespace ridge
