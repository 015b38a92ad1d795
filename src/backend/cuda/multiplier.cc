#include "backend/cuda/multiplier.h"

#include "backend/cuda/rowwise.h"
#include "backend/cuda/skinny/skinny.h"

namespace ridge::cuda {

void Multiplier::Run(const Product& product) {
  const bool skinny = product.tokens <= MostSkinnyTokens(queue_.device);
  // A head's norm needs all of the head, which the skinny kernel spreads over several blocks.
  if (skinny && product.rotary.q_norm == nullptr) return LaunchSkinnyProduct(product, queue_);

  Product plain = product;
  if (product.finish == Finish::kGate) plain.output = scratch_.ungated;
  if (product.finish == Finish::kGate || product.finish == Finish::kRotate) {
    plain.finish = Finish::kStore;
  }
  if (skinny) {
    LaunchSkinnyProduct(plain, queue_);
  } else {
    if (product.norm != nullptr) {
      LaunchNorm(product, scratch_.normed, queue_);
      plain.input = scratch_.normed;
      plain.norm = nullptr;
    }
    blas_.Multiply(plain, queue_.stream);
  }
  if (product.finish == Finish::kGate) LaunchGate(product, scratch_.ungated, queue_);
  if (product.finish == Finish::kRotate) LaunchRotate(product, queue_);
}

}  // namespace ridge::cuda
