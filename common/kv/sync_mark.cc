#include "common/kv/sync_mark.h"

#include <endian.h>
#include <fcntl.h>

#include <array>
#include <tuple>

namespace weft {
namespace {

// The number, little-endian, and its complement.
using Record = std::array<uint64_t, 2>;

}  // namespace

uint64_t SyncMark::read() const {
  const Descriptor file(::open(path_.c_str(), O_RDONLY | O_CLOEXEC));
  Record record{};
  if (!file || ::pread(file.get(), record.data(), sizeof record, 0) != sizeof record) return 0;
  return record[0] == ~record[1] ? le64toh(record[0]) : 0;
}

void SyncMark::write(uint64_t sequence) {
  if (!file_) file_ = Descriptor(::open(path_.c_str(), O_WRONLY | O_CREAT | O_CLOEXEC, 0644));
  const Record record{htole64(sequence), ~htole64(sequence)};
  if (file_) std::ignore = ::pwrite(file_.get(), record.data(), sizeof record, 0);
}

}  // namespace weft
