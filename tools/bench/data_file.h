#pragma once

#include <span>
#include <string>

#include "common/runtime/clock.h"
#include "common/runtime/descriptor.h"
#include "common/runtime/result.h"
#include "common/runtime/units.h"

namespace weft::bench {

inline Instant now() { return std::chrono::steady_clock::now(); }

// Room for the longest transfer, aligned for O_DIRECT.
struct alignas(4096) Transfer {
  static constexpr uint64_t capacity = 4 * mib;
  char bytes[capacity];
};

// A file whose every byte follows from its name, the run's directory and the offset, so that any
// rank can check any part. The content neither compresses nor repeats.
class DataFile {
 public:
  static Result<DataFile> open(const std::string& root, const std::string& name, int flags);

  // These give the time spent in system calls. A wrong or missing byte fails a read.
  Result<Duration> write(uint64_t offset, uint64_t length, Transfer& transfer) const;
  Result<Duration> read(uint64_t offset, uint64_t length, Transfer& transfer) const;

  // The content alone, for bytes that move in another way.
  void fill(uint64_t offset, std::span<char> bytes) const;
  Status check(uint64_t offset, std::string_view bytes) const;

  Status sync() const;
  Status drop_cache() const;

 private:
  DataFile(Descriptor fd, std::string path, uint64_t key)
      : fd_(std::move(fd)), path_(std::move(path)), key_(key) {}

  Descriptor fd_;
  std::string path_;
  uint64_t key_;
};

// The content at an offset of the file that the key stands for.
void fill_content(uint64_t key, uint64_t offset, std::span<char> bytes);

// The same on every machine, unlike std::hash.
uint64_t hash_of(std::string_view text);

}  // namespace weft::bench
