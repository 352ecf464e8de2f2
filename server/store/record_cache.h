#pragma once

#include <cstddef>
#include <list>
#include <map>
#include <utility>

namespace weft {

// The most recently used records, within a budget. A record has memory_bytes(). Pointers to
// records are good until the next put() or erase().
template <class Key, class Record>
class RecordCache {
 public:
  explicit RecordCache(size_t budget_bytes) : budget_bytes_(budget_bytes) {}

  const Record* find(const Key& key) {
    const auto found = places_.find(key);
    if (found == places_.end()) return nullptr;
    items_.splice(items_.begin(), items_, found->second);
    return &found->second->second;
  }

  // The newest record stays, however small the budget.
  const Record* put(const Key& key, Record record) {
    erase(key);
    bytes_ += cost_of(record);
    while (bytes_ > budget_bytes_ && !items_.empty()) erase(Key(items_.back().first));
    items_.emplace_front(key, std::move(record));
    places_.emplace(key, items_.begin());
    return &items_.front().second;
  }

  void erase(const Key& key) {
    const auto found = places_.find(key);
    if (found == places_.end()) return;
    bytes_ -= cost_of(found->second->second);
    items_.erase(found->second);
    places_.erase(found);
  }

 private:
  using Items = std::list<std::pair<Key, Record>>;

  static constexpr size_t node_overhead_bytes = 160;

  static size_t cost_of(const Record& record) {
    return record.memory_bytes() + node_overhead_bytes;
  }

  size_t budget_bytes_;
  size_t bytes_ = 0;
  Items items_;  // Newest first.
  std::map<Key, typename Items::iterator> places_;
};

}  // namespace weft
