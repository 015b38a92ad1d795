#pragma once

#include <filesystem>
#include <memory>
#include <string>
#include <vector>

#include "base/ids.h"
#include "model/shape.h"
#include "model/tensor.h"

namespace ridge {

// A Hugging Face model folder, its weights mapped read-only. Immutable, so any thread may use it.
class Checkpoint {
 public:
  // Checks every tensor's presence, shape and extent. Throws an Error that names the fault.
  explicit Checkpoint(const std::filesystem::path& folder);
  ~Checkpoint();

  const ModelShape& shape() const { return shape_; }

  // Valid while this object lives.
  const WeightViews& weights() const { return weights_; }

  // The end tokens that config.json and generation_config.json name.
  const std::vector<TokenId>& end_tokens() const { return end_tokens_; }

  // Equal for copies of one checkpoint, however sharded; different for its fine-tunes. It reads
  // 2,048 elements of each tensor, so it can miss an edit confined to a few rows.
  std::string Fingerprint() const;

 private:
  class Files;

  ModelShape shape_;
  std::unique_ptr<Files> files_;
  WeightViews weights_;
  std::vector<TokenId> end_tokens_;
};

}  // namespace ridge
