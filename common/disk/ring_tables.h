#pragma once

#include <map>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "common/runtime/pinned.h"

struct io_uring;

namespace weft {

// The files and the memory that are registered with an io_uring, which spares the kernel finding
// and pinning them for each request. Whatever cannot be registered works all the same.
class RingTables : Pinned {
 public:
  // It stays registered while this lives, which is no longer than the tables. Null if it is not.
  using Registration = std::shared_ptr<const void>;

  explicit RingTables(io_uring& ring);

  Registration add_file(int fd);
  Registration add_memory(std::span<char> memory);

  [[nodiscard]] std::optional<unsigned> slot_of(int fd) const;
  [[nodiscard]] std::optional<unsigned> slot_of(std::span<const char> memory) const;

 private:
  struct Memory {
    const char* start = nullptr;
    unsigned slot = 0;
    std::weak_ptr<const void> registration;
  };

  bool set_file(unsigned slot, int fd);
  bool set_memory(unsigned slot, std::span<char> memory);

  io_uring& ring_;
  std::vector<unsigned> free_file_slots_;
  std::vector<unsigned> free_memory_slots_;
  std::map<int, unsigned> files_;
  std::map<const char*, Memory> memory_;  // By where each ends.
};

}  // namespace weft
