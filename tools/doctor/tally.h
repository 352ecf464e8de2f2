#pragma once

#include "common/runtime/units.h"
#include "tools/doctor/evidence.h"

namespace weft::doctor {

// Below this a request's fixed cost outweighs its bytes.
inline constexpr uint64_t tiny_request = 64 * kib;
inline constexpr uint64_t small_file = 256 * kib;

// A release comes after its close has returned, so nobody waits for it.
bool is_awaited(const trace::Record& record);

// Sums up records. `mount` is the path of the mount that a record is from.
class Tally {
 public:
  static constexpr size_t max_entries = 4096;  // Files, and as many directories.

  void add(const trace::Record& record, const std::string& mount);

  // Of a thread outside the job.
  void add_foreign(const trace::Record& record);

  [[nodiscard]] const Usage& usage() const { return usage_; }

 private:
  void add_call(const trace::Record& record);
  void add_transfer(const trace::Record& record, const std::string& mount);
  void add_to_directory(const trace::Record& record, const std::string& mount);

  Usage usage_;
  uint32_t last_writer_ = 0;
  int64_t last_write_ns_ = 0;
};

}  // namespace weft::doctor
