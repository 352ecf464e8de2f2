#pragma once

#include <endian.h>

#include <cstdint>
#include <cstring>

#include <rocksdb/wal_filter.h>
#include <rocksdb/write_batch.h>

namespace weft {

// Ends the replay of RocksDB's logs where batches are missing between one log and the next.
//
// RocksDB starts a new log without syncing the old one, so a power cut can take the old one's end
// and spare the new one. If it ends with a whole record, RocksDB sees no damage and replays both.
class GapFilter final : public rocksdb::WalFilter {
 public:
  [[nodiscard]] const char* Name() const override { return "weft.GapFilter"; }

  // Each replay starts with this call.
  void ColumnFamilyLogNumberMap(const std::map<uint32_t, uint64_t>& /*logs*/,
                                const std::map<std::string, uint32_t>& /*names*/) override {
    next_ = 0;
  }

  WalProcessingOption LogRecordFound(unsigned long long log, const std::string& /*file*/,
                                     const rocksdb::WriteBatch& batch,
                                     rocksdb::WriteBatch* /*replacement*/,
                                     bool* /*replaced*/) override {
    if (batch.Count() == 0) return WalProcessingOption::kContinueProcessing;  // RocksDB's own.
    const uint64_t first = first_sequence_of(batch);
    if (next_ != 0 && log != log_ && first > next_) return WalProcessingOption::kStopReplay;
    log_ = log;
    next_ = first + batch.Count();
    return WalProcessingOption::kContinueProcessing;
  }

 private:
  // A logged batch starts with it.
  static uint64_t first_sequence_of(const rocksdb::WriteBatch& batch) {
    uint64_t sequence = 0;
    std::memcpy(&sequence, batch.Data().data(), sizeof sequence);
    return le64toh(sequence);
  }

  uint64_t log_ = 0;   // Of the last batch.
  uint64_t next_ = 0;  // The sequence number that follows that batch, or 0 before the first.
};

}  // namespace weft
