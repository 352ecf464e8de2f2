#pragma once

#include <cstdint>
#include <cstdlib>
#include <memory>
#include <span>

#include "common/runtime/pinned.h"
#include "common/runtime/result.h"
#include "common/runtime/task.h"
#include "common/runtime/units.h"

namespace weft {

// The filesystem under a disk.
struct DiskSpace {
  uint64_t total_bytes = 0;
  uint64_t available_bytes = 0;
};

// The seam for a drive: one sparse range of bytes, which reads as zeros where nothing was written.
// Offsets, lengths and memory are multiples of `alignment`. It belongs to one reactor.
class Disk : Pinned {
 public:
  static constexpr uint64_t alignment = 4 * kib;

  // Reserving or punching within one zone does not hold up I/O in the zones next to it.
  static constexpr uint64_t zone_size = 32 * mib;

  virtual ~Disk() = default;

  // Comes before everything else. Until then nothing on the drive is touched, so that the owner
  // can first check that the data is its own.
  virtual Task<Status> attach() = 0;

  // A hint that the memory will serve many reads and writes. It stays mapped until the last of all.
  virtual void expect_reuse(std::span<char> /*memory*/) {}

  virtual Task<Status> read(uint64_t offset, std::span<char> into) = 0;

  // Once this ends, the bytes survive a crash of the process. A power cut may drop or tear them.
  virtual Task<Status> write(uint64_t offset, std::span<const char> bytes) = 0;

  // Makes every write that has ended survive a power cut, those of an earlier process included.
  // One at a time. After a failure those writes may be lost, whatever a later sync says.
  virtual Task<Status> sync() = 0;

  // Takes space for a range from the filesystem, so that writes there are quick and have room.
  virtual Task<Status> reserve(uint64_t offset, uint64_t length) = 0;

  // Gives a range's space back to the filesystem. Its bytes are then undefined.
  virtual Task<Status> punch(uint64_t offset, uint64_t length) = 0;

  // Nothing at or past this offset was ever reserved.
  [[nodiscard]] virtual Result<uint64_t> size() const = 0;
  [[nodiscard]] virtual Result<DiskSpace> space() const = 0;

  // Equal for disks that draw on the same free space.
  [[nodiscard]] virtual uint64_t filesystem() const = 0;
  [[nodiscard]] virtual bool direct_io() const = 0;
};

// Heap memory that a disk can read into and write from. It starts out undefined.
class AlignedBytes {
 public:
  explicit AlignedBytes(size_t size)
      : bytes_(static_cast<char*>(std::aligned_alloc(Disk::alignment, size))), size_(size) {
    WEFT_ASSERT(bytes_ != nullptr && size % Disk::alignment == 0);
  }

  [[nodiscard]] std::span<char> span() const { return {bytes_.get(), size_}; }

 private:
  struct Free {
    void operator()(char* bytes) const { std::free(bytes); }
  };

  std::unique_ptr<char, Free> bytes_;
  size_t size_;
};

}  // namespace weft
