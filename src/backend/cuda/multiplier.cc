#include "backend/cuda/multiplier.h"

#include <algorithm>

#include "backend/cuda/rowwise.h"
#include "backend/cuda/skinny/skinny.h"
#include "backend/cuda/tiled/tiled.h"

namespace ridge::cuda {
namespace {

// Widening FP8 weights for cuBLASLt moves five times their bytes, so the skinny kernel is quicker
// for up to this many tokens, though it must read the weights several times.
constexpr int kMostSlicedTokens = 64;

// The same product for `count` of its tokens.
Product Slice(Product product, int first, int count) {
  const size_t outputs = product.weights.outputs / (product.finish == Finish::kGate ? 2 : 1);
  const size_t element = product.finish == Finish::kStoreFloat ? sizeof(float) : sizeof(bf16);
  product.tokens = count;
  product.input += int64_t{first} * product.weights.inputs;
  product.output = static_cast<std::byte*>(product.output) + first * outputs * element;
  if (product.finish == Finish::kRotate) {
    product.rotary.tokens += first;
    product.rotary.rotations += first * product.rotary.layout.head_dim / 2;
  }
  return product;
}

}  // namespace

void Multiplier::Run(const Product& product) {
  if (IsTiled(product, queue_.device)) return LaunchTiledProduct(product, scratch_.normed, queue_);
  // A head's norm needs all of the head, which the skinny kernel spreads over several blocks.
  if (IsSkinny(product) && product.rotary.q_norm == nullptr) return RunSkinny(product);
  RunUnfinished(product);
  if (product.finish == Finish::kGate) LaunchGate(product, scratch_.ungated, queue_);
  if (product.finish == Finish::kRotate) LaunchRotate(product, queue_);
}

void Multiplier::RunGated(const Product& gate, const Product& down) {
  if (HasFp8Input(down) && !IsSkinny(gate)) {
    RunUnfinished(gate);
    RunFp8(down, true);
  } else {
    Run(gate);
    Run(down);
  }
}

bool Multiplier::IsSkinny(const Product& product) const {
  const Encoding encoding = product.weights.encoding;
  const bool would_widen = encoding != Encoding::kBf16 && scratch_.quantized.data == nullptr;
  return product.tokens <=
         (would_widen ? kMostSlicedTokens : MostSkinnyTokens(queue_.device, encoding));
}

bool Multiplier::HasFp8Input(const Product& product) const {
  return product.weights.encoding != Encoding::kBf16 && scratch_.quantized.data != nullptr &&
         !IsSkinny(product);
}

void Multiplier::RunSkinny(const Product& product) {
  const int most = MostSkinnyTokens(queue_.device, product.weights.encoding);
  for (int first = 0; first < product.tokens; first += most) {
    LaunchSkinnyProduct(Slice(product, first, std::min(most, product.tokens - first)), queue_);
  }
}

void Multiplier::RunUnfinished(Product product) {
  if (product.finish == Finish::kGate) product.output = scratch_.ungated;
  if (product.finish == Finish::kGate || product.finish == Finish::kRotate) {
    product.finish = Finish::kStore;
  }
  if (IsSkinny(product)) return RunSkinny(product);
  if (HasFp8Input(product)) return RunFp8(product, false);
  if (product.weights.encoding != Encoding::kBf16) {
    LaunchWiden(product.weights, scratch_.widened, queue_);
    product.weights.data = scratch_.widened;
    product.weights.encoding = Encoding::kBf16;
  }
  if (product.norm != nullptr) {
    LaunchNorm(product, scratch_.normed, queue_);
    product.input = scratch_.normed;
    product.norm = nullptr;
  }
  blas_.Multiply(product, queue_.stream);
}

void Multiplier::RunFp8(Product product, bool gated) {
  LaunchQuantize(gated ? scratch_.ungated : product.input,
                 {.rows = product.tokens,
                  .width = product.weights.inputs,
                  .encoding = product.weights.encoding,
                  .gated = gated,
                  .norm = product.norm,
                  .norm_epsilon = product.norm_epsilon,
                  .out = scratch_.quantized},
                 queue_);
  product.norm = nullptr;
  product.tokens = PadToScaleRuns(product.tokens);
  blas_.Multiply(product, queue_.stream, scratch_.quantized);
}

}  // namespace ridge::cuda
