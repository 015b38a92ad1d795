// The forward pass in plain double precision, sharing no code with any backend.
#pragma once

#include <map>
#include <vector>

#include "model/checkpoint.h"

namespace ridge {

class Reference {
 public:
  using Values = std::vector<double>;

  // One token's keys and values, as [layer][K|V][head][dim].
  using TokenKv = Values;

  struct Result {
    TokenKv kv;
    Values logits;
  };

  // Weights and every intermediate value are rounded to `bits` significant bits. With `fp8_inputs`,
  // the inputs of FP8 matrices are rounded to E4M3's four.
  Reference(const Checkpoint& checkpoint, int bits, bool fp8_inputs = false);

  // Attends to `stored`, which covers `position` too, and not to keys and values of its own. So a
  // backend's rounding of KV does not hide its other errors, and positions are checked one by one.
  Result Run(TokenId token, int position, const std::vector<TokenKv>& stored) const;

 private:
  static Values RoundedTo(int bits, Values values);
  Values Rounded(const Values& values) const { return RoundedTo(bits_, values); }
  const Values& Read(const TensorView& tensor) const;
  Values Project(const LinearView& linear, Values input) const;
  Values Normalize(Values values, const TensorView& weight) const;
  Values Rotate(Values heads, int position) const;
  Values Attend(const Values& queries, int layer, int position,
                const std::vector<TokenKv>& stored) const;
  void Add(Values& residual, const Values& branch) const;

  const ModelShape& shape_;
  const WeightViews& weights_;
  int bits_;
  bool fp8_inputs_;
  std::vector<float> frequencies_;
  mutable std::map<const std::byte*, Values> widened_;
};

}  // namespace ridge
