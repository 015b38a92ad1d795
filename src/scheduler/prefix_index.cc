#include "scheduler/prefix_index.h"

#include <iterator>

namespace ridge {

void PrefixIndex::Apply(WorkerId worker, std::span<const CacheChange> changes) {
  for (const CacheChange& change : changes) {
    std::vector<WorkerId>& holders = holders_[change.key];
    std::erase(holders, worker);
    if (change.stored) holders.push_back(worker);
    if (holders.empty()) holders_.erase(change.key);
  }
}

void PrefixIndex::Remove(WorkerId worker) {
  for (auto entry = holders_.begin(); entry != holders_.end();) {
    std::erase(entry->second, worker);
    entry = entry->second.empty() ? holders_.erase(entry) : std::next(entry);
  }
}

PrefixIndex::Holdings PrefixIndex::Match(std::span<const PageKey> keys) const {
  Holdings holdings;
  bool extended = true;
  for (int page = 0; extended && page < std::ssize(keys); ++page) {
    const auto entry = holders_.find(keys[page]);
    if (entry == holders_.end()) break;
    extended = false;
    for (const WorkerId worker : entry->second) {
      const auto held = page == 0 ? holdings.emplace(worker, 0).first : holdings.find(worker);
      if (held == holdings.end() || held->second != page) continue;
      ++held->second;
      extended = true;
    }
  }
  return holdings;
}

}  // namespace ridge
