#include "tools/bench/data_file.h"

#include <fcntl.h>

#include <algorithm>
#include <array>
#include <cstring>

namespace weft::bench {
namespace {

constexpr uint64_t block_bytes = 4096;
using Block = std::array<uint64_t, block_bytes / sizeof(uint64_t)>;

// SplitMix64.
constexpr uint64_t mix(uint64_t x) {
  x = (x + 1) * 0x9e3779b97f4a7c15;
  x = (x ^ (x >> 30)) * 0xbf58476d1ce4e5b9;
  x = (x ^ (x >> 27)) * 0x94d049bb133111eb;
  return x ^ (x >> 31);
}

constexpr Block noise = [] {
  Block block{};
  for (size_t i = 0; i < block.size(); ++i) block[i] = mix(i);
  return block;
}();

// Passes each piece of a range's content, with its place in the range. A block is the noise plus
// a number of its own, which costs little more than a copy.
void generate(uint64_t key, uint64_t offset, uint64_t length, const auto& take) {
  Block block;
  for (uint64_t done = 0; done < length;) {
    const uint64_t salt = mix(key + ((offset + done) / block_bytes));
    for (size_t i = 0; i < block.size(); ++i) block[i] = noise[i] + salt;
    const uint64_t skip = (offset + done) % block_bytes;
    const uint64_t size = std::min(block_bytes - skip, length - done);
    take(done, std::string_view(reinterpret_cast<const char*>(block.data()) + skip, size));
    done += size;
  }
}

}  // namespace

void fill_content(uint64_t key, uint64_t offset, std::span<char> bytes) {
  generate(key, offset, bytes.size(), [&](uint64_t at, std::string_view piece) {
    std::memcpy(&bytes[at], piece.data(), piece.size());
  });
}

uint64_t hash_of(std::string_view text) {
  uint64_t hash = 0;
  for (const char c : text) hash = mix(hash ^ static_cast<unsigned char>(c));
  return hash;
}

Result<DataFile> DataFile::open(const std::string& root, const std::string& name, int flags) {
  std::string path = root + "/" + name;
  Descriptor fd(::open(path.c_str(), flags | O_CLOEXEC, 0600));
  if (!fd) {
    return fail_errno("cannot open " + path + ((flags & O_DIRECT) != 0 ? " with O_DIRECT" : ""));
  }
  // Nodes may mount the filesystem in different places.
  const uint64_t key = hash_of(std::string_view(path).substr(root.rfind('/')));
  return DataFile(std::move(fd), std::move(path), key);
}

Result<Duration> DataFile::write(uint64_t offset, uint64_t length, Transfer& transfer) const {
  WEFT_ASSERT(length <= Transfer::capacity);
  fill(offset, {transfer.bytes, length});
  const Instant start = now();
  for (uint64_t done = 0; done < length;) {
    const ssize_t count = ::pwrite(fd_.get(), transfer.bytes + done, length - done, offset + done);
    if (count < 0) return fail_errno("cannot write " + path_);
    if (count == 0) return fail(EIO, "{} takes no more bytes", path_);
    done += count;
  }
  return now() - start;
}

Result<Duration> DataFile::read(uint64_t offset, uint64_t length, Transfer& transfer) const {
  WEFT_ASSERT(length <= Transfer::capacity);
  const Instant start = now();
  for (uint64_t done = 0; done < length;) {
    const ssize_t count = ::pread(fd_.get(), transfer.bytes + done, length - done, offset + done);
    if (count < 0) return fail_errno("cannot read " + path_);
    if (count == 0) return fail(EIO, "{} ends early, at offset {}", path_, offset + done);
    done += count;
  }
  const Duration taken = now() - start;
  WEFT_TRY(check(offset, {transfer.bytes, length}));
  return taken;
}

void DataFile::fill(uint64_t offset, std::span<char> bytes) const {
  fill_content(key_, offset, bytes);
}

Status DataFile::check(uint64_t offset, std::string_view bytes) const {
  const uint64_t length = bytes.size();
  uint64_t wrong = length;
  generate(key_, offset, length, [&](uint64_t at, std::string_view piece) {
    const std::string_view found = bytes.substr(at, piece.size());
    if (wrong < length || found == piece) return;
    wrong = at + (std::ranges::mismatch(found, piece).in1 - found.begin());
  });
  if (wrong < length) return fail(EIO, "{} has a wrong byte at offset {}", path_, offset + wrong);
  return {};
}

Status DataFile::sync() const {
  if (::fsync(fd_.get()) != 0) return fail_errno("cannot sync " + path_);
  return {};
}

Status DataFile::drop_cache() const {
  errno = ::posix_fadvise(fd_.get(), 0, 0, POSIX_FADV_DONTNEED);
  if (errno != 0) return fail_errno("cannot drop the cache of " + path_);
  return {};
}

}  // namespace weft::bench
