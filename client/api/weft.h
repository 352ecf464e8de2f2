// libweft moves bytes between Weft's storage servers and the caller's own host or GPU memory.
//
// A call returns a negated errno when it fails, and weft_error() then gives the cause. Handles are
// numbers that are never 0 and never reused, so a closed one gives EBADF. Every call is
// thread-safe. After fork(), clusters, files and host buffers work in the child too, and queues
// are empty there. No byte lands in a buffer once its call has returned or its completion is out.
#ifndef WEFT_H
#define WEFT_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

// NOLINTBEGIN(readability-identifier-naming): these are C's names.

typedef uint64_t weft_cluster;
typedef uint64_t weft_file;
typedef uint64_t weft_buffer;
typedef uint64_t weft_queue;

const char* weft_version(void);

// The cause of this thread's last failure. It is good until the thread's next call.
const char* weft_error(void);

// Clusters. Only a program that has no mount needs one.

int weft_connect(const char* config_path, weft_cluster* cluster);
int weft_disconnect(weft_cluster cluster);

// Files. `flags` and `mode` are those of open(2), without O_APPEND or O_SYNC. With cluster 0 the
// path is on a Weft mount, and any other gives EXDEV. Otherwise it starts at the cluster's root.

int weft_open(weft_cluster cluster, const char* path, int flags, uint32_t mode, weft_file* file);
int weft_open_fd(int fd, weft_file* file);  // The descriptor stays the caller's.
int64_t weft_size(weft_file file);
int weft_truncate(weft_file file, uint64_t size);
int weft_sync(weft_file file);
int weft_close(weft_file file);

// Buffers, in host or GPU memory; the library finds out which. The memory must stay allocated until
// it is unregistered, which fails with EBUSY while a request uses it.

enum {
  WEFT_STRICT = 1,        // Fail with the reason, rather than stage bytes for a GPU.
  WEFT_SOURCE_ONLY = 2,   // The memory is only written from, and may be read-only.
  WEFT_SYNCHRONIZED = 4,  // The caller waits for its own GPU work before each request.
};

int weft_register(void* memory, size_t size, uint32_t flags, weft_buffer* buffer);
int weft_unregister(weft_buffer buffer);

// Blocking reads and writes, at any alignment. They give the number of bytes, which is less than
// `length` only for a read that meets the end of the file. Once a write has ended, all nodes see
// it.

int64_t weft_read(weft_file file, uint64_t offset, weft_buffer buffer, uint64_t buffer_offset,
                  uint64_t length);
int64_t weft_write(weft_file file, uint64_t offset, weft_buffer buffer, uint64_t buffer_offset,
                   uint64_t length);

// Batches. Requests run in no order, and neighbours within one batch travel together.

enum { WEFT_READ = 0, WEFT_WRITE = 1 };

// `count` ranges of `length` bytes, which start `stride` apart in the file and lie end to end in
// the buffer. A count of 0 means 1.
typedef struct weft_request {
  uint32_t operation;
  uint32_t flags;  // 0.
  weft_file file;
  weft_buffer buffer;
  uint64_t offset;
  uint64_t buffer_offset;
  uint64_t length;
  uint64_t count;
  uint64_t stride;
  uint64_t tag;  // Comes back in the completion.
} weft_request;

typedef struct weft_completion {
  uint64_t tag;
  int64_t result;  // As from weft_read() or weft_write().
} weft_completion;

// `depth` bounds the requests that are submitted and not yet taken by weft_wait().
int weft_queue_create(uint32_t depth, weft_queue* queue);

// Takes all of the requests or none. EAGAIN says that the queue has no room for them.
int weft_submit(weft_queue queue, const weft_request* requests, size_t count);

// Takes up to `most` completions, once there are `least`, nothing is left to wait for, or the
// timeout has passed (-1 is none). Gives their number. If one has failed, weft_error() says why.
int weft_wait(weft_queue queue, weft_completion* completions, size_t least, size_t most,
              int timeout_ms);

// Waits for the requests that are running.
int weft_queue_destroy(weft_queue queue);

// Counters of this process. Bytes by path are "host_read_bytes", "direct_read_bytes",
// "staged_read_bytes" and the same with "write". "network_bytes" is the file data that moved, and
// "requests" the calls to storage servers.

const char* weft_counter_name(size_t index);  // NULL past the last.
int weft_counter(const char* name, uint64_t* value);

// NOLINTEND(readability-identifier-naming)

#ifdef __cplusplus
}
#endif

#endif
