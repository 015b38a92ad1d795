#include "kv/page_pool.h"

#include <algorithm>
#include <utility>

#include "base/error.h"

namespace ridge {

PageLease::~PageLease() {
  // Last page first, so that a prefix is evicted only after what depends on it.
  for (auto page = pages_.rbegin(); page != pages_.rend(); ++page) pool_->Release(*page);
}

bool PageLease::GrowTo(int count) {
  const int held = size();
  if (count - held > pool_->size() - pool_->in_use()) return false;
  while (size() < count) pages_.push_back(pool_->Allocate());
  // Ascending neighbours travel as one put.
  std::sort(pages_.begin() + held, pages_.end());
  return true;
}

void PageLease::Publish(std::span<const PageKey> keys) {
  RIDGE_ASSERT(keys.size() <= pages_.size());
  for (; published_ < keys.size(); ++published_) {
    pool_->Insert(pages_[published_], keys[published_]);
  }
}

PagePool::PagePool(int pages) : pages_(pages + 1) {
  pages_.back().older = pages_.back().newer = ring_head();
  for (int index = pages - 1; index >= 0; --index) free_.push_back(PageId{index});
}

PageLease PagePool::Match(std::span<const PageKey> keys) {
  PageLease lease(*this);
  for (const PageKey& key : keys) {
    const auto found = cached_.find(key);
    if (found == cached_.end()) break;
    if (pages_[Raw(found->second)].leases++ == 0) {
      Unlink(Raw(found->second));
      ++in_use_;
      changes_.push_back({key, PageState::kInUse});
    }
    lease.pages_.push_back(found->second);
  }
  lease.published_ = lease.pages_.size();
  return lease;
}

std::vector<CacheChange> PagePool::TakeChanges() { return std::exchange(changes_, {}); }

PageId PagePool::Allocate() {
  if (free_.empty()) {
    const int oldest = pages_[ring_head()].newer;
    RIDGE_ASSERT(oldest != ring_head());
    Unlink(oldest);
    const PageKey key = *std::exchange(pages_[oldest].key, std::nullopt);
    cached_.erase(key);
    changes_.push_back({key, PageState::kEvicted});
    free_.push_back(PageId{oldest});
  }
  const PageId id = free_.back();
  free_.pop_back();
  pages_[Raw(id)].leases = 1;
  ++in_use_;
  return id;
}

void PagePool::Insert(PageId id, PageKey key) {
  // If two sequences computed the same page at once, the later copy stays private.
  if (!cached_.emplace(key, id).second) return;
  pages_[Raw(id)].key = key;
  changes_.push_back({key, PageState::kInUse});
}

void PagePool::Release(PageId id) {
  Page& page = pages_[Raw(id)];
  if (--page.leases > 0) return;
  --in_use_;
  if (!page.key) {
    free_.push_back(id);
    return;
  }
  changes_.push_back({*page.key, PageState::kCached});
  page.newer = ring_head();
  page.older = std::exchange(pages_[ring_head()].older, Raw(id));
  pages_[page.older].newer = Raw(id);
}

void PagePool::Unlink(int index) {
  const Page& page = pages_[index];
  pages_[page.older].newer = page.newer;
  pages_[page.newer].older = page.older;
}

}  // namespace ridge
