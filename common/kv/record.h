#pragma once

#include <optional>
#include <string_view>

#include "common/kv/kv_store.h"

// Protobuf records in a key-value store.
namespace weft {

template <class Record>
Result<Record> parse_record(std::string_view value) {
  Record record;
  if (!record.ParseFromArray(value.data(), static_cast<int>(value.size()))) {
    return fail(EIO, "a stored {} record is damaged", record.GetTypeName());
  }
  return record;
}

template <class Record>
Result<std::optional<Record>> get_record(KvStore& store, std::string_view key) {
  WEFT_ASSIGN(const auto value, store.get(key));
  if (!value) return std::nullopt;
  WEFT_ASSIGN(Record record, parse_record<Record>(*value));
  return record;
}

// Calls visit(key, record) in key order, until it returns false.
template <class Record, class Visit>
Status scan_records(KvStore& store, std::string_view prefix, std::string_view from, Visit visit) {
  Status parsed;
  WEFT_TRY(store.scan(prefix, from, [&](std::string_view key, std::string_view value) {
    auto record = parse_record<Record>(value);
    if (!record) parsed = fail(record.error());
    return record && visit(key, *std::move(record));
  }));
  return parsed;
}

}  // namespace weft
