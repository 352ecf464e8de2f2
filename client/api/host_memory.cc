#include "client/api/host_memory.h"

#include <sys/mman.h>
#include <unistd.h>

#include <cinttypes>
#include <cstdio>
#include <cstring>
#include <fstream>

#include "common/layout/checksum.h"

namespace weft::api {
namespace {

class HostExposure final : public Exposure {
 public:
  HostExposure(std::span<char> bytes, const Region& region) : bytes_(bytes), region_(region) {}

  [[nodiscard]] RemoteBuffer remote() const override { return region_.remote(bytes_.data()); }
  Task<Status> checksum(uint64_t offset, std::span<uint64_t> sums) override {
    checksum_blocks(offset, {bytes_.data(), bytes_.size()}, sums);
    co_return {};
  }
  Task<Status> deliver() override { co_return {}; }

 private:
  std::span<char> bytes_;
  const Region& region_;
};

class HostAttachment final : public Attachment {
 public:
  HostAttachment(std::span<char> memory, Access access, Transport& transport)
      : memory_(memory), access_(access), transport_(transport) {}

  Task<Result<std::unique_ptr<Exposure>>> expose(uint64_t place, size_t length,
                                                 Direction /*direction*/) override {
    // Not before, since on RDMA this pins the memory, and small transfers never need it.
    if (!region_) {
      WEFT_CO_ASSIGN(region_, transport_.register_memory(memory_, access_));
    }
    co_return std::make_unique<HostExposure>(memory_.subspan(place, length), *region_);
  }

  Task<Status> copy_in(uint64_t place, std::string_view bytes) override {
    std::memcpy(&memory_[place], bytes.data(), bytes.size());
    co_return {};
  }
  Task<Status> copy_out(uint64_t place, std::span<char> bytes) override {
    std::memcpy(bytes.data(), &memory_[place], bytes.size());
    co_return {};
  }

  [[nodiscard]] Path exposed_path() const override { return Path::host; }
  [[nodiscard]] Path copied_path() const override { return Path::host; }

 private:
  std::span<char> memory_;
  Access access_;
  Transport& transport_;
  std::unique_ptr<Region> region_;
};

class HostMemory final : public Memory {
 public:
  HostMemory(std::span<char> memory, Access access) : memory_(memory), access_(access) {}

  Result<std::unique_ptr<Attachment>> attach(Site& site) override {
    return std::make_unique<HostAttachment>(memory_, access_, site.transport);
  }

 private:
  std::span<char> memory_;
  Access access_;
};

Status check_mappings(uintptr_t start, uintptr_t end, bool writable) {
  std::ifstream maps("/proc/self/maps");
  if (!maps) return fail(EFAULT, "the memory at {:#x} cannot be checked without /proc", start);
  for (std::string line; start < end && std::getline(maps, line);) {
    uintptr_t from = 0;
    uintptr_t to = 0;
    char read = 0;
    char write = 0;
    std::sscanf(line.c_str(), "%" SCNxPTR "-%" SCNxPTR " %c%c", &from, &to, &read, &write);
    if (to <= start) continue;
    if (from > start) break;
    if (read != 'r') return fail(EFAULT, "the memory at {:#x} is not readable", start);
    if (writable && write != 'w') {
      return fail(EFAULT, "the memory at {:#x} is read-only, which needs WEFT_SOURCE_ONLY", start);
    }
    start = to;
  }
  if (start < end) return fail(EFAULT, "there is no memory at {:#x}", start);
  return {};
}

// In steps, since each call holds up every mmap() in the process, the engine's among them.
bool fault_in(std::span<char> memory, bool writable) {
  constexpr uintptr_t step = 2 * mib;
  const auto start = reinterpret_cast<uintptr_t>(memory.data());
  const uintptr_t end = start + memory.size();
  for (uintptr_t at = round_down(start, ::getpagesize()); at < end;) {
    const uintptr_t length = std::min(step - (at % step), end - at);
    if (::madvise(reinterpret_cast<void*>(at), length,
                  writable ? MADV_POPULATE_WRITE : MADV_POPULATE_READ) != 0) {
      return false;
    }
    at += length;
  }
  return true;
}

// Faulting the pages in is the quick test, and spares the engine's thread a fault for each. The
// list of mappings gives the cause of a failure, and the verdict before Linux 5.14.
Status check_memory(std::span<char> memory, bool writable) {
  const auto start = reinterpret_cast<uintptr_t>(memory.data());
  if (fault_in(memory, writable)) return {};
  if (errno == EFAULT) return fail(EFAULT, "the mapping at {:#x} is longer than its file", start);
  return check_mappings(start, start + memory.size(), writable);
}

}  // namespace

Result<std::unique_ptr<Memory>> adopt_host_memory(std::span<char> memory, bool writable) {
  if (!memory.empty()) WEFT_TRY(check_memory(memory, writable));
  return std::make_unique<HostMemory>(memory, writable ? Access::remote : Access::remote_read);
}

}  // namespace weft::api
