#include "backend/reference.h"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace ridge {
namespace {

double Dot(const double* a, const double* b, size_t count) {
  return std::transform_reduce(a, a + count, b, 0.0);
}

}  // namespace

Reference::Reference(const Checkpoint& checkpoint, int bits, bool fp8_inputs)
    : shape_(checkpoint.shape()),
      weights_(checkpoint.weights()),
      bits_(bits),
      fp8_inputs_(fp8_inputs),
      frequencies_(RotaryFrequencies(shape_)) {}

// Veltkamp's splitting keeps the leading bits, rounded to nearest.
Reference::Values Reference::RoundedTo(int bits, Values values) {
  const double splitter = std::ldexp(1.0, 53 - bits) + 1;
  for (double& value : values) {
    const volatile double scaled = value * splitter;  // Must not be fused into the next line.
    value = scaled - (scaled - value);
  }
  return values;
}

const Reference::Values& Reference::Read(const TensorView& tensor) const {
  Values& values = widened_[tensor.data];
  if (values.empty()) {
    std::vector<float> floats(tensor.elements());
    ReadFloats(tensor, 0, tensor.elements(), floats.data());
    values = Rounded({floats.begin(), floats.end()});
  }
  return values;
}

Reference::Values Reference::Project(const LinearView& linear, Values input) const {
  if (fp8_inputs_ && linear.weight.type == DType::kE4M3) input = RoundedTo(4, input);
  const Values& weight = Read(linear.weight);
  Values output = linear.bias ? Read(*linear.bias) : Values(linear.weight.rows);
  for (size_t row = 0; row < output.size(); ++row) {
    output[row] += Dot(&weight[row * input.size()], input.data(), input.size());
  }
  return Rounded(output);
}

// Each run of the weight's length is normalised alone, so this serves for heads too.
Reference::Values Reference::Normalize(Values values, const TensorView& weight) const {
  const Values& gain = Read(weight);
  const size_t width = gain.size();
  for (size_t first = 0; first < values.size(); first += width) {
    double* run = &values[first];
    const double size = std::sqrt(Dot(run, run, width) / width + shape_.norm_epsilon);
    for (size_t i = 0; i < width; ++i) run[i] *= gain[i] / size;
  }
  return Rounded(values);
}

Reference::Values Reference::Rotate(Values heads, int position) const {
  const size_t half = frequencies_.size();
  for (size_t i = 0; i < half; ++i) {
    // Models are trained with the angle rounded to a float.
    const double angle = static_cast<float>(position) * frequencies_[i];
    const double cos = std::cos(angle);
    const double sin = std::sin(angle);
    for (size_t at = i; at < heads.size(); at += 2 * half) {
      const double a = heads[at];
      const double b = heads[at + half];
      heads[at] = a * cos - b * sin;
      heads[at + half] = b * cos + a * sin;
    }
  }
  return Rounded(heads);
}

Reference::Values Reference::Attend(const Values& queries, int layer, int position,
                                    const std::vector<TokenKv>& stored) const {
  const int dim = shape_.head_dim;
  Values attended(queries.size());
  for (int head = 0; head < shape_.heads; ++head) {
    const int key = layer * 2 * shape_.kv_width() + head / (shape_.heads / shape_.kv_heads) * dim;
    const int value = key + shape_.kv_width();
    Values weights(position + 1);
    for (int t = 0; t <= position; ++t) {
      weights[t] = Dot(&queries[head * dim], &stored[t][key], dim) / std::sqrt(dim);
    }
    const double largest = *std::max_element(weights.begin(), weights.end());
    for (double& weight : weights) weight = std::exp(weight - largest);
    const double total = std::reduce(weights.begin(), weights.end());
    weights = Rounded(weights);
    for (int t = 0; t <= position; ++t) {
      const double share = weights[t] / total;
      for (int i = 0; i < dim; ++i) attended[head * dim + i] += share * stored[t][value + i];
    }
  }
  return Rounded(attended);
}

void Reference::Add(Values& residual, const Values& branch) const {
  for (size_t i = 0; i < residual.size(); ++i) residual[i] += branch[i];
  residual = Rounded(residual);
}

Reference::Result Reference::Run(TokenId token, int position,
                                 const std::vector<TokenKv>& stored) const {
  Result result;
  const auto embedded = Read(weights_.embedding).begin() + ptrdiff_t{token} * shape_.hidden;
  Values x(embedded, embedded + shape_.hidden);
  for (int index = 0; index < shape_.layers; ++index) {
    const LayerViews& layer = weights_.layers[index];
    Values input = Normalize(x, layer.attention_norm);
    Values q = Project(layer.q, input);
    Values k = Project(layer.k, input);
    if (layer.q_norm) {
      q = Normalize(q, *layer.q_norm);
      k = Normalize(k, *layer.k_norm);
    }
    for (const Values& part : {Rotate(k, position), Project(layer.v, input)}) {
      result.kv.insert(result.kv.end(), part.begin(), part.end());
    }
    Add(x, Project(layer.attention_out, Attend(Rotate(q, position), index, position, stored)));

    input = Normalize(x, layer.ffn_norm);
    const Values gate = Project(layer.gate, input);
    Values gated = Project(layer.up, input);
    for (size_t i = 0; i < gated.size(); ++i) gated[i] *= gate[i] / (1 + std::exp(-gate[i]));
    Add(x, Project(layer.down, Rounded(gated)));
  }
  result.logits = Project({.weight = weights_.head.value_or(weights_.embedding)},
                          Normalize(x, weights_.final_norm));
  return result;
}

}  // namespace ridge
