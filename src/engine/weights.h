// A model's weights in a backend's own types, grouped as the forward pass uses them.
#pragma once

#include <optional>
#include <vector>

#include "model/tensor.h"

namespace ridge {

template <typename Vector, typename Matrix>
struct Weights {
  struct HeadNorms {
    Vector q, k;
  };
  struct Layer {
    Vector attention_norm;
    Matrix qkv;
    std::optional<HeadNorms> head_norms;
    Matrix attention_out;
    Vector ffn_norm;
    Matrix gate_up;
    Matrix down;
  };

  Matrix embedding;
  std::vector<Layer> layers;
  Vector final_norm;
  std::optional<Matrix> untied_head;

  const Matrix& head() const { return untied_head ? *untied_head : embedding; }
};

// A Loader turns views into its Vector and Matrix, laid out as its kernels like. A Matrix carries
// its bias, and holds two or three projections of one input when made by LoadGated or LoadQkv.
// LoadTable is for the embedding and the output head.
template <typename Loader>
auto LoadWeights(const WeightViews& views, Loader& loader) {
  using Result = Weights<typename Loader::Vector, typename Loader::Matrix>;
  Result weights{.embedding = loader.LoadTable(views.embedding),
                 .final_norm = loader.LoadVector(views.final_norm)};
  if (views.head) weights.untied_head = loader.LoadTable(*views.head);
  for (const LayerViews& layer : views.layers) {
    weights.layers.push_back({.attention_norm = loader.LoadVector(layer.attention_norm),
                              .qkv = loader.LoadQkv(layer.q, layer.k, layer.v),
                              .attention_out = loader.LoadMatrix(layer.attention_out),
                              .ffn_norm = loader.LoadVector(layer.ffn_norm),
                              .gate_up = loader.LoadGated(layer.gate, layer.up),
                              .down = loader.LoadMatrix(layer.down)});
    if (layer.q_norm) {
      weights.layers.back().head_norms = {loader.LoadVector(*layer.q_norm),
                                          loader.LoadVector(*layer.k_norm)};
    }
  }
  return weights;
}

}  // namespace ridge
