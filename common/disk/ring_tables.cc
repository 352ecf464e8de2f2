#include "common/disk/ring_tables.h"

#include <sys/resource.h>
#include <unistd.h>

#include <numeric>

#include <liburing.h>

namespace weft {
namespace {

constexpr unsigned file_slots = 512;
constexpr unsigned memory_slots = 1024;

std::vector<unsigned> slots_below(unsigned count) {
  std::vector<unsigned> slots(count);
  // NOLINTNEXTLINE(modernize-use-ranges): libstdc++ 12 has no ranges::iota.
  std::iota(slots.begin(), slots.end(), 0);
  return slots;
}

// A limit on locked memory is shared by all of a user's rings, and making one counts against it.
bool may_lock_freely() {
  rlimit limit{};
  return ::geteuid() == 0 ||
         (::getrlimit(RLIMIT_MEMLOCK, &limit) == 0 && limit.rlim_cur == RLIM_INFINITY);
}

}  // namespace

RingTables::RingTables(io_uring& ring) : ring_(ring) {
  if (io_uring_register_files_sparse(&ring, file_slots) == 0) {
    free_file_slots_ = slots_below(file_slots);
  }
  if (may_lock_freely() && io_uring_register_buffers_sparse(&ring, memory_slots) == 0) {
    free_memory_slots_ = slots_below(memory_slots);
  }
}

bool RingTables::set_file(unsigned slot, int fd) {
  return io_uring_register_files_update(&ring_, slot, &fd, 1) == 1;
}

bool RingTables::set_memory(unsigned slot, std::span<char> memory) {
  const iovec vector{memory.data(), memory.size()};
  return io_uring_register_buffers_update_tag(&ring_, slot, &vector, nullptr, 1) == 1;
}

RingTables::Registration RingTables::add_file(int fd) {
  if (free_file_slots_.empty() || !set_file(free_file_slots_.back(), fd)) return nullptr;
  const unsigned slot = files_[fd] = free_file_slots_.back();
  free_file_slots_.pop_back();
  return {this, [this, fd, slot](const void* /*tables*/) {
            files_.erase(fd);
            if (set_file(slot, -1)) free_file_slots_.push_back(slot);
          }};
}

RingTables::Registration RingTables::add_memory(std::span<char> memory) {
  const char* end = memory.data() + memory.size();
  if (const auto known = memory_.find(end); known != memory_.end()) {
    return known->second.registration.lock();
  }
  if (free_memory_slots_.empty() || !set_memory(free_memory_slots_.back(), memory)) return nullptr;
  const unsigned slot = free_memory_slots_.back();
  free_memory_slots_.pop_back();
  Registration registration(this, [this, end, slot](const void* /*tables*/) {
    memory_.erase(end);
    if (set_memory(slot, {})) free_memory_slots_.push_back(slot);
  });
  memory_[end] = {.start = memory.data(), .slot = slot, .registration = registration};
  return registration;
}

std::optional<unsigned> RingTables::slot_of(int fd) const {
  const auto found = files_.find(fd);
  return found == files_.end() ? std::nullopt : std::optional(found->second);
}

std::optional<unsigned> RingTables::slot_of(std::span<const char> memory) const {
  const auto found = memory_.lower_bound(memory.data() + memory.size());
  if (found == memory_.end() || std::less()(memory.data(), found->second.start))
    return std::nullopt;
  return found->second.slot;
}

}  // namespace weft
