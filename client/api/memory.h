#pragma once

#include <memory>
#include <span>
#include <string_view>

#include "common/fabric/transport.h"
#include "common/runtime/event_loop.h"

// The caller's memory. The engine never touches its bytes except through these three classes.
//
// All but Memory live on an engine's thread. At a deadline the engine destroys its tasks where they
// stand, closes its endpoint, destroys every Attachment and then the Site, and goes on with new
// ones. So a destructor waits for any copy or kernel that its object has started.
namespace weft::api {

// Of the file: a read fills the memory.
enum class Direction : uint8_t { read, write };

// Which counter bytes go to.
enum class Path : uint8_t { host, direct, staged };

// A range of the memory, or a stand-in for it, that a server can reach for one attempt at one
// transfer. It is kept for as long as a server could still write there.
//   A read:  expose(), the server pushes, checksum(), and deliver() if the checksums match.
//   A write: expose(), checksum(), the server pulls.
class Exposure : Pinned {
 public:
  virtual ~Exposure() = default;

  [[nodiscard]] virtual RemoteBuffer remote() const = 0;

  // What checksum_blocks(offset, bytes, sums) gives for the exposed bytes. In a read the offset is
  // 0, so all shares but the last are whole blocks. The bytes may have any address.
  virtual Task<Status> checksum(uint64_t offset, std::span<uint64_t> sums) = 0;

  // Ends once the caller, on any thread or stream, would find the bytes in its memory.
  virtual Task<Status> deliver() = 0;
};

// A Memory as one engine's endpoint knows it. `place` is a distance from the start of the memory,
// ranges have been checked, and none is empty or over a chunk. Many calls run side by side.
class Attachment : Pinned {
 public:
  virtual ~Attachment() = default;

  // May wait for a stand-in to come free. For a write, it then holds the caller's bytes.
  virtual Task<Result<std::unique_ptr<Exposure>>> expose(uint64_t place, size_t length,
                                                         Direction direction) = 0;

  // For bytes that travel in messages, or live in an inode. Both end as deliver() does.
  virtual Task<Status> copy_in(uint64_t place, std::string_view bytes) = 0;
  virtual Task<Status> copy_out(uint64_t place, std::span<char> bytes) = 0;

  [[nodiscard]] virtual Path exposed_path() const = 0;
  [[nodiscard]] virtual Path copied_path() const = 0;
};

// What an engine offers its attachments.
struct Site {
  EventLoop& loop;
  Transport& transport;
  // For what all attachments of device memory share, such as pinned buffers. It dies after them,
  // and before the transport.
  std::shared_ptr<void> device_state = nullptr;
};

// A registered buffer. It is thread-safe, and outlives its attachments.
class Memory : Pinned {
 public:
  virtual ~Memory() = default;

  // On the caller's thread, once for each call or batch, before any of its bytes move.
  virtual Status prepare() { return {}; }

  // On an engine's thread, before its first transfer. A failure fails that transfer's requests.
  virtual Result<std::unique_ptr<Attachment>> attach(Site& site) = 0;

  // If not, even small transfers are exposed, and only the content of an inode is copied in.
  [[nodiscard]] virtual bool takes_copies() const { return true; }

  // If not, a forked child loses the handle, and never destroys the object.
  [[nodiscard]] virtual bool survives_fork() const { return true; }
};

// Finds out what kind of memory it is. The flags are weft_register()'s.
Result<std::unique_ptr<Memory>> adopt_memory(std::span<char> memory, uint32_t flags);

}  // namespace weft::api
