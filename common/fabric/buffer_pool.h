#pragma once

#include <memory>
#include <span>
#include <vector>

#include "common/fabric/transport.h"
#include "common/runtime/sync.h"

namespace weft {

// Page-aligned, registered memory for one transfer.
class Buffer {
 public:
  static constexpr size_t capacity = mib;
  // Bytes before data() that are the holder's too, so that a header can be read in front of it.
  static constexpr size_t headroom = 4 * kib;

  Buffer(char* data, const Region& region, std::span<char> slab = {})
      : data_(data), region_(&region), slab_(slab) {}

  [[nodiscard]] char* data() const { return data_; }
  [[nodiscard]] std::span<char> first(size_t length) const { return {data_, length}; }
  [[nodiscard]] const Region& region() const { return *region_; }
  [[nodiscard]] RemoteBuffer remote() const { return region_->remote(data_); }

  // What another transport must register to reach it, which stays mapped as long as the pool. It is
  // empty for memory that is not a pool's.
  [[nodiscard]] std::span<char> slab() const { return slab_; }

 private:
  char* data_;
  const Region* region_;
  std::span<char> slab_;
};

// A buffer goes back to its pool with its last reference.
using BufferRef = std::shared_ptr<const Buffer>;

// Buffers within a memory budget. Slabs are mapped and registered when they are first needed.
class BufferPool : Pinned {
 public:
  BufferPool(Transport& transport, Access access, size_t budget_bytes);
  ~BufferPool();

  // Waits while all are taken, which is the back-pressure on the data path.
  Task<Result<BufferRef>> acquire();

  // Null where acquire() would wait or fail.
  BufferRef try_acquire();

  // Says how many buffers may never come back. The pool grows to make up for them, to at most
  // `max_growth` times its budget, and does not shrink again.
  static constexpr size_t max_growth = 8;
  void write_off(size_t buffers);

  [[nodiscard]] size_t size() const;
  [[nodiscard]] size_t available() const;

 private:
  struct State;

  // Shared with the buffers, which may outlive the pool in the endpoint's quarantine.
  std::shared_ptr<State> state_;
};

}  // namespace weft
