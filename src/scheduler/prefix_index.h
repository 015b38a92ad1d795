#pragma once

#include <span>
#include <unordered_map>
#include <vector>

#include "base/ids.h"
#include "protocol/page_key.h"

namespace ridge {

// Which workers hold which pages, as of their last reports. It is only a hint: a worker consults
// its own cache when the job arrives.
class PrefixIndex {
 public:
  // For each worker that holds the first page, how many it holds without a gap.
  using Holdings = std::unordered_map<WorkerId, int>;

  void Apply(WorkerId worker, std::span<const CacheChange> changes);
  void Remove(WorkerId worker);

  Holdings Match(std::span<const PageKey> keys) const;

 private:
  std::unordered_map<PageKey, std::vector<WorkerId>> holders_;
};

}  // namespace ridge
