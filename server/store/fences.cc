#include "server/store/fences.h"

#include "common/kv/numbered.h"
#include "server/store/chunk_index.h"
#include "server/store/records.pb.h"

namespace weft {

Status Fences::load() {
  return scan_numbered<pb::NumberRecord, 1>(
      store_, make_key(tag::fence), {},
      [this](std::string_view key, const pb::NumberRecord& fence) {
        sessions_.insert(order_.emplace_back(SessionId{fence.value()}));
        next_ordinal_ = key_number(key, 0) + 1;
        return true;
      });
}

Status Fences::add(SessionId session) {
  if (contains(session)) return {};
  const bool full = order_.size() >= max_count;
  Batch batch;
  batch.put(make_key(tag::fence, next_ordinal_), number_record(raw(session)));
  if (full) batch.erase(make_key(tag::fence, next_ordinal_ - order_.size()));
  WEFT_TRY(store_.write(batch));

  if (full) {
    sessions_.erase(order_.front());
    order_.pop_front();
  }
  sessions_.insert(order_.emplace_back(session));
  ++next_ordinal_;
  return {};
}

}  // namespace weft
