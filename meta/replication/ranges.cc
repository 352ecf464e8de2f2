#include "meta/replication/ranges.h"

#include "common/kv/record.h"
#include "common/layout/checksum.h"

namespace weft::meta {
namespace {

constexpr size_t range_size = 48 * kib;
constexpr size_t erases_per_batch = 4096;

// With what each costs in a message.
constexpr size_t record_overhead = 8;

Status scan(KvStore& store, const pb::KeyRange& range, const KvStore::Visitor& visit) {
  return store.scan("", range.first(), [&](std::string_view key, std::string_view value) {
    if (!range.end().empty() && key >= range.end()) return false;
    return !is_shared_key(key) || visit(key, value);
  });
}

Status clear(KvStore& store, pb::KeyRange range) {
  while (true) {
    Batch batch;
    WEFT_TRY(scan(store, range, [&batch](std::string_view key, std::string_view /*value*/) {
      batch.erase(std::string(key));
      return batch.changes.size() < erases_per_batch;
    }));
    if (batch.changes.empty()) return {};
    WEFT_TRY(store.write(batch));
    range.set_first(batch.changes.back().key);
  }
}

}  // namespace

Result<pb::LogPosition> position_of(KvStore& store) {
  WEFT_ASSIGN(const auto position, get_record<pb::LogPosition>(store, position_key));
  return position.value_or(pb::LogPosition());
}

Result<pb::KeyRange> next_range(KvStore& store, const std::string& first) {
  pb::KeyRange range;
  range.set_first(first);
  size_t size = 0;
  WEFT_TRY(scan(store, pb::KeyRange(range), [&](std::string_view key, std::string_view value) {
    if (size >= range_size) range.set_end(std::string(key));
    size += key.size() + value.size() + record_overhead;
    return range.end().empty();
  }));
  return range;
}

Result<uint64_t> digest_of(KvStore& store, const pb::KeyRange& range) {
  uint64_t digest = 0;
  WEFT_TRY(scan(store, range, [&digest](std::string_view key, std::string_view value) {
    const std::array<uint64_t, 3> parts{digest, checksum(key), checksum(value)};
    digest = checksum({reinterpret_cast<const char*>(parts.data()), sizeof parts});
    return true;
  }));
  return digest;
}

Result<pb::StoreBatch> copy_of(KvStore& store, const pb::KeyRange& range) {
  pb::StoreBatch batch;
  *batch.mutable_cleared() = range;
  WEFT_TRY(scan(store, range, [&batch](std::string_view key, std::string_view value) {
    pb::StoreBatch::Change& change = *batch.add_changes();
    change.set_key(key.data(), key.size());
    change.set_value(value.data(), value.size());
    return true;
  }));
  return batch;
}

pb::StoreBatch encode(const Batch& batch) {
  pb::StoreBatch message;
  for (const auto& [key, value] : batch.changes) {
    pb::StoreBatch::Change& change = *message.add_changes();
    change.set_key(key);
    if (value) change.set_value(*value);
  }
  return message;
}

// Only a store that is joining is cleared, and nobody relies on one that a crash leaves halfway.
Status apply(const pb::StoreBatch& batch, KvStore& store) {
  if (batch.has_cleared()) WEFT_TRY(clear(store, batch.cleared()));
  Batch changes;
  for (const pb::StoreBatch::Change& change : batch.changes()) {
    if (!is_shared_key(change.key()) && change.key() != position_key) {
      return fail(EINVAL, "a primary may not change whose a store is");
    }
    if (change.has_value()) {
      changes.put(change.key(), change.value());
    } else {
      changes.erase(change.key());
    }
  }
  return store.write(changes);
}

}  // namespace weft::meta
