#pragma once

#include <cstdint>
#include <vector>

namespace weft::client {

// One reader's way through a file. Each open descriptor has its own.
class ReadPattern {
 public:
  struct Record {
    uint64_t offset = 0;
    uint64_t end = 0;
    uint64_t slack = 0;  // How much sooner the read may end.
  };

  // What is worth fetching now. For scattered reads that is nothing.
  struct Forecast {
    uint64_t window = 0;          // Beyond the read, if reads follow each other.
    std::vector<Record> records;  // If they are evenly spaced. Each is given once.
  };

  Forecast advance(uint64_t offset, uint64_t length, uint64_t largest_window);

  uint64_t fetched_to = 0;

 private:
  // Reads that start about equally far apart.
  struct Stride {
    uint64_t first = 0;
    uint64_t last = 0;
    uint64_t steps = 0;
    uint64_t length = 0;    // The longest so far.
    uint64_t slack = 0;     // The kernel rounds to pages, so even steps can come out uneven.
    uint64_t foreseen = 0;  // Records after the last that were given already.

    [[nodiscard]] uint64_t ahead(uint64_t count) const {
      return last + ((last - first) * count / steps);
    }
  };

  void step_to(uint64_t offset);
  std::vector<Record> foresee(uint64_t largest_window);

  uint64_t next_ = 0;
  uint64_t streak_ = 0;
  Stride stride_;
};

}  // namespace weft::client
