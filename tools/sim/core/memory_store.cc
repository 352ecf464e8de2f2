#include "tools/sim/core/memory_store.h"

#include <random>

#include "common/runtime/reactor.h"

namespace weft {

Result<std::optional<std::string>> MemoryStore::get(std::string_view key) {
  const auto found = contents_.find(key);
  if (found == contents_.end()) return std::nullopt;
  return found->second;
}

Status MemoryStore::scan(std::string_view prefix, std::string_view from, const Visitor& visit) {
  const uint64_t writes_before = writes_;
  for (auto item = contents_.lower_bound(std::max(prefix, from));
       item != contents_.end() && item->first.starts_with(prefix); ++item) {
    const bool more = visit(item->first, item->second);
    WEFT_ASSERT(writes_ == writes_before);
    if (!more) break;
  }
  return {};
}

Status MemoryStore::write(const Batch& batch) {
  if (before_write_) WEFT_TRY(before_write_(batch));
  if (batch.changes.empty()) return {};
  Batch& undo = undo_.emplace_back();
  for (const Batch::Change& change : batch.changes) undo.changes.push_back(apply(change));
  ++writes_;
  return {};
}

Task<Status> MemoryStore::sync() {
  if (undo_.empty()) co_return {};
  const uint64_t wanted = writes_;
  co_await sleep_for(sync_time_ ? *sync_time_ : 200us + (random_u64() % 800) * 1us);
  if (durable_ < wanted) ++syncs_;
  for (; durable_ < wanted; ++durable_) undo_.pop_front();
  co_return {};
}

Result<std::unique_ptr<KvStore>> MemoryStore::snapshot() {
  auto copy = std::make_unique<MemoryStore>();
  copy->contents_ = contents_;
  copy->before_write([](const Batch& /*batch*/) { return Status(fail(EROFS)); });
  return copy;
}

void MemoryStore::power_cut(uint64_t seed) {
  keep_unsynced(std::mt19937_64(seed)() % (undo_.size() + 1));
}

// Gives the change that undoes it.
Batch::Change MemoryStore::apply(const Batch::Change& change) {
  Batch::Change undo{.key = change.key, .value = std::nullopt};
  if (auto old = contents_.extract(change.key)) undo.value = std::move(old.mapped());
  if (change.value) contents_.emplace(change.key, *change.value);
  return undo;
}

void MemoryStore::keep_unsynced(size_t count) {
  for (; undo_.size() > count; undo_.pop_back()) {
    auto& changes = undo_.back().changes;
    for (; !changes.empty(); changes.pop_back()) apply(changes.back());
  }
  undo_.clear();
  durable_ = writes_;
}

}  // namespace weft
