#include "client/gpu/checksum_kernel.h"

#include <random>

#include <gtest/gtest.h>

#include "common/layout/checksum.h"

namespace weft::gpu {
namespace {

std::string noise(size_t size) {
  std::mt19937_64 random(size);
  std::string bytes(size, '\0');
  for (char& byte : bytes) byte = static_cast<char>(random());
  return bytes;
}

const uint8_t* start_of(std::string_view bytes) {
  return reinterpret_cast<const uint8_t*>(bytes.data());
}

TEST(ChecksumKernel, HashesAsXxhashDoesAtEveryLengthAndAlignment) {
  const std::string bytes = noise(block_size + 16);
  for (size_t start = 0; start < 16; ++start) {
    for (size_t size = 0; size <= block_size; ++size) {
      const std::string_view input = std::string_view(bytes).substr(start, size);
      ASSERT_EQ(xxh3::hash(start_of(input), size), checksum(input)) << start << "+" << size;
    }
  }
}

TEST(ChecksumKernel, SplitsARangeAsTheHostDoesAndSpareThreadsWriteNothing) {
  const std::string bytes = noise(chunk_size);
  for (const uint32_t skipped : {0, 1, 2048, 4095}) {
    for (const uint32_t size : {1, 2048, 4095, 4096, 4097, 8192, 1 << 20}) {
      const size_t blocks = blocks_touched(skipped, size);
      std::vector<uint64_t> expected(blocks + 32);
      checksum_blocks(skipped, {bytes.data(), size}, {expected.data(), blocks});

      std::vector<uint64_t> sums(expected.size());
      const ChecksumJob job{start_of(bytes), sums.data(), size, block_size, skipped};
      for (uint32_t thread = 0; thread < sums.size(); ++thread) checksum_block(job, thread);
      EXPECT_EQ(sums, expected) << skipped << "+" << size;
    }
  }
}

}  // namespace
}  // namespace weft::gpu
