#pragma once

#include "common/kv/key.h"
#include "common/kv/record.h"

// Scans for visitors that call key_number(). A key with fewer numbers than they need fails the
// scan.
namespace weft {

template <size_t numbers, class Visit>
Status scan_numbered_keys(KvStore& store, std::string_view prefix, std::string_view from,
                          Visit visit) {
  bool whole = true;
  WEFT_TRY(store.scan(prefix, from, [&](std::string_view key, std::string_view value) {
    whole = key.size() > numbers * sizeof(uint64_t);
    return whole && visit(key, value);
  }));
  if (!whole) return fail(EIO, "a stored key of kind {} is damaged", prefix.substr(0, 1));
  return {};
}

template <class Record, size_t numbers, class Visit>
Status scan_numbered(KvStore& store, std::string_view prefix, std::string_view from, Visit visit) {
  Status parsed;
  WEFT_TRY(scan_numbered_keys<numbers>(store, prefix, from,
                                       [&](std::string_view key, std::string_view value) {
                                         auto record = parse_record<Record>(value);
                                         if (!record) parsed = fail(record.error());
                                         return record && visit(key, *std::move(record));
                                       }));
  return parsed;
}

}  // namespace weft
