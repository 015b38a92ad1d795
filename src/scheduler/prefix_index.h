#pragma once

#include <absl/container/flat_hash_map.h>
#include <absl/container/inlined_vector.h>

#include <span>
#include <unordered_map>

#include "base/ids.h"
#include "protocol/page_key.h"

namespace ridge {

// Which workers hold which pages, as of their last reports. It is only a hint: a worker consults
// its own cache when the job arrives.
class PrefixIndex {
 public:
  struct Holding {
    int pages = 0;   // From the first, without a gap.
    int in_use = 0;  // Of those, how many its running sequences hold.
  };
  using Holdings = std::unordered_map<WorkerId, Holding>;

  void Apply(WorkerId worker, std::span<const CacheChange> changes);
  void Remove(WorkerId worker);

  Holdings Match(std::span<const PageKey> keys) const;

 private:
  struct Holder {
    WorkerId worker{};
    bool in_use = false;
  };

  // Most pages have one holder, or two after a handoff.
  using Holders = absl::InlinedVector<Holder, 2>;

  static void Drop(WorkerId worker, Holders& holders);

  absl::flat_hash_map<PageKey, Holders> holders_;
};

}  // namespace ridge
