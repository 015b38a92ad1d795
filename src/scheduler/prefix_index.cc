#include "scheduler/prefix_index.h"

#include <iterator>

namespace ridge {

void PrefixIndex::Apply(WorkerId worker, std::span<const CacheChange> changes) {
  for (const CacheChange& change : changes) {
    std::vector<Holder>& holders = holders_[change.key];
    std::erase_if(holders, [&](const Holder& holder) { return holder.worker == worker; });
    if (change.state != PageState::kEvicted) {
      holders.push_back({.worker = worker, .in_use = change.state == PageState::kInUse});
    }
    if (holders.empty()) holders_.erase(change.key);
  }
}

void PrefixIndex::Remove(WorkerId worker) {
  for (auto entry = holders_.begin(); entry != holders_.end();) {
    std::erase_if(entry->second, [&](const Holder& holder) { return holder.worker == worker; });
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
