// The forward pass, written once over the fused operations that each backend supplies.
#pragma once

#include "engine/weights.h"

namespace ridge {

// `ops` holds one step's tokens and activations; x is the residual stream, one row a token.
template <typename Ops, typename Vector, typename Matrix>
void Forward(const Weights<Vector, Matrix>& weights, Ops& ops) {
  const int layers = static_cast<int>(weights.layers.size());
  ops.Embed(weights.embedding);
  for (int index = 0; index < layers; ++index) {
    const auto& layer = weights.layers[index];

    // q, k, v = qkv(norm(x)), with q and k rotated; k and v go into the pool.
    ops.ProjectQkv(index, layer.attention_norm, layer.qkv, layer.head_norms);
    ops.Attend(index);

    // All KV is now stored, so a row that is not sampled from has nothing left to give.
    if (index == layers - 1 && !ops.KeepSampledRows()) return;

    ops.AddAttention(layer.attention_out);    // x += out(attended)
    ops.Gate(layer.ffn_norm, layer.gate_up);  // gated = silu(gate(norm(x))) * up(norm(x))
    ops.AddGated(layer.down);                 // x += down(gated)
  }
  ops.ProjectLogits(weights.final_norm, weights.head());
  ops.Sample();
}

}  // namespace ridge
