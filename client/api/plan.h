#pragma once

#include <array>
#include <optional>
#include <vector>

#include "client/api/memory.h"
#include "common/layout/layout.h"

// From a batch's ranges to requests for targets, by arithmetic.
namespace weft::api {

// `count` ranges of a file, of `length` bytes each. The stride is at least the length.
struct Ranges {
  uint64_t offset = 0;
  uint64_t length = 0;
  uint64_t count = 1;
  uint64_t stride = 0;

  [[nodiscard]] uint64_t bytes() const { return count * length; }
  [[nodiscard]] uint64_t end() const { return offset + ((count - 1) * stride) + length; }
  [[nodiscard]] uint64_t bytes_below(uint64_t size) const;

  bool operator==(const Ranges&) const = default;
};

// Bytes in the caller's memory, and the request that they are for.
struct Segment {
  size_t request = 0;
  Memory* memory = nullptr;
  uint64_t place = 0;
  uint64_t length = 0;
};

// The first bytes of some ranges, as many as the segment has, less those that have moved already.
struct Demand {
  Ranges ranges;
  Segment segment;
  uint64_t done = 0;
};

// One request to a target. Its bytes, end to end, are those of its runs and those of its segments.
struct Transfer {
  GroupId group{};
  std::vector<Ranges> runs;  // In a write, each is one range.
  std::vector<Segment> segments;
  uint64_t length = 0;
  bool scattered = false;  // The segments do not follow each other in one memory.

  // Whether the server reaches the memory itself, or the bytes travel in a message.
  [[nodiscard]] bool exposed() const;
};

// Deals out the segments of a transfer that has several.
std::array<Transfer, 2> halves_of(const Transfer& transfer);

// Gives one transfer at a time, so that a plan of any length takes little memory.
class Planner {
 public:
  // The demands are not empty ones, and merge best in order of offset. The inode outlives this.
  Planner(const pb::Inode& inode, Direction direction, std::vector<Demand> demands)
      : inode_(inode), direction_(direction), demands_(std::move(demands)) {}

  std::optional<Transfer> next();

 private:
  [[nodiscard]] uint64_t position() const;
  [[nodiscard]] Ranges run_within(uint64_t end) const;
  [[nodiscard]] bool has_room(const Transfer& transfer, size_t runs, const Segment& segment) const;
  bool add(Transfer& transfer, Ranges run);

  const pb::Inode& inode_;
  Direction direction_;
  std::vector<Demand> demands_;
  size_t current_ = 0;
};

}  // namespace weft::api
