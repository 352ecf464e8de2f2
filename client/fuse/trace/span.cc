#include "client/fuse/trace/span.h"

#include <linux/fuse.h>

#include <ctime>
#include <span>

#include "common/runtime/reactor.h"
#include "common/runtime/units.h"

namespace weft::fuse {
namespace {

// Below this, the copy to the reader costs little more than timing it would.
constexpr uint64_t least_timed_copy = 128 * kib;

Duration cpu_time() {
  timespec time{};
  ::clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
  return (time.tv_sec * 1s) + (time.tv_nsec * 1ns);
}

}  // namespace

void Span::note(size_t written) {
  if (opcode == FUSE_WRITE) entry.bytes = written;
}

void Span::note(const iovec* parts, int count) {
  for (const iovec& part : std::span(parts, count)) entry.bytes += part.iov_len;
}

void Span::note(const struct stat* status, double /*timeout*/) {
  entry.size = status->st_size;
  entry.mode = status->st_mode;
}

void Span::note(const fuse_entry_param* found) {
  entry.inode = found->ino;
  if (found->ino == 0) entry.error = ENOENT;
  note(&found->attr, found->attr_timeout);
}

void Span::note(const fuse_entry_param* found, const fuse_file_info* info) {
  note(found);
  note(info);
}

// The reply wakes the caller, which may take our core at once. So the clock stops before it, and
// only the CPU time of a large copy is added.
void Span::stop_clock() {
  unlink();
  ended = now();
  if (opcode == FUSE_READ && entry.bytes >= least_timed_copy) copy_began_ = cpu_time();
}

void Span::after_reply() {
  if (const auto since = std::exchange(copy_began_, std::nullopt)) ended += cpu_time() - *since;
}

}  // namespace weft::fuse
