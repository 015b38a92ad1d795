#include "scheduler/prefix_index.h"

#include <algorithm>

namespace ridge {

void PrefixIndex::Apply(WorkerId worker, std::span<const CacheChange> changes) {
  // The table outgrows the processor's caches, and this lets its misses overlap.
  for (const CacheChange& change : changes) holders_.prefetch(change.key);
  for (const CacheChange& change : changes) {
    Holders& holders = holders_[change.key];
    Drop(worker, holders);
    if (change.state != PageState::kEvicted) {
      holders.push_back({.worker = worker, .in_use = change.state == PageState::kInUse});
    }
    if (holders.empty()) holders_.erase(change.key);
  }
}

void PrefixIndex::Remove(WorkerId worker) {
  for (auto entry = holders_.begin(); entry != holders_.end();) {
    const auto current = entry++;
    Drop(worker, current->second);
    if (current->second.empty()) holders_.erase(current);
  }
}

void PrefixIndex::Drop(WorkerId worker, Holders& holders) {
  const auto held = std::ranges::find(holders, worker, &Holder::worker);
  if (held != holders.end()) holders.erase(held);
}

PrefixIndex::Holdings PrefixIndex::Match(std::span<const PageKey> keys) const {
  Holdings holdings;
  bool extended = true;
  for (int page = 0; extended && page < std::ssize(keys); ++page) {
    const auto entry = holders_.find(keys[page]);
    if (entry == holders_.end()) break;
    extended = false;
    for (const auto& [worker, in_use] : entry->second) {
      const auto held = page == 0 ? holdings.try_emplace(worker).first : holdings.find(worker);
      if (held == holdings.end() || held->second.pages != page) continue;
      ++held->second.pages;
      held->second.in_use += in_use;
      extended = true;
    }
  }
  return holdings;
}

}  // namespace ridge
