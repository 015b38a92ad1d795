#pragma once

#include <absl/container/flat_hash_map.h>

#include <optional>
#include <span>
#include <vector>

#include "base/ids.h"
#include "protocol/page_key.h"

namespace ridge {

class PagePool;

// One sequence's pages, in order. They go back to the pool, which must outlive the lease, when it
// is destroyed. A page is written only while a single lease holds it; cached pages are read-only.
class PageLease {
 public:
  PageLease(PageLease&& other) noexcept = default;
  PageLease& operator=(PageLease&&) = delete;
  ~PageLease();

  const std::vector<PageId>& pages() const { return pages_; }
  int size() const { return static_cast<int>(pages_.size()); }

  // Grows to `count` pages, evicting from the cache if need be. Takes all or none.
  [[nodiscard]] bool GrowTo(int count);

  // Offers the first `keys.size()` pages, whose KV must be complete, to the prefix cache.
  void Publish(std::span<const PageKey> keys);

 private:
  friend class PagePool;
  explicit PageLease(PagePool& pool) : pool_(&pool) {}

  PagePool* pool_;
  std::vector<PageId> pages_;
  size_t published_ = 0;
};

// The books of one worker's KV pool, prefix cache included; the memory is the backend's. A page is
// in use, or only cached, or free. Cached pages are evicted least recently used first. One thread.
class PagePool {
 public:
  explicit PagePool(int pages);
  PagePool(const PagePool&) = delete;
  PagePool& operator=(const PagePool&) = delete;

  // Leases the longest run of `keys`, from the first, that the cache holds.
  PageLease Match(std::span<const PageKey> keys);

  int size() const { return static_cast<int>(pages_.size()) - 1; }
  int in_use() const { return in_use_; }

  // How the cache's pages have changed since the last call, in order.
  std::vector<CacheChange> TakeChanges();

 private:
  friend class PageLease;

  struct Page {
    int leases = 0;
    std::optional<PageKey> key;
    int older = 0;  // Neighbours in the ring of pages that are only cached.
    int newer = 0;
  };

  PageId Allocate();
  void Insert(PageId id, PageKey key);
  void Release(PageId id);
  void Unlink(int index);
  int ring_head() const { return size(); }

  std::vector<Page> pages_;  // The last is no page, but the ring's head.
  std::vector<PageId> free_;
  absl::flat_hash_map<PageKey, PageId> cached_;
  std::vector<CacheChange> changes_;
  int in_use_ = 0;
};

}  // namespace ridge
