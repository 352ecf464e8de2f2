#include <csignal>
#include <fstream>

#include <gmock/gmock.h>

#include "common/layout/geometry.h"
#include "gpu_fixture.h"

namespace weft::gpu {
namespace {

class GpuFaults : public Gpu {
 protected:
  // Moves all of the memory in many requests, and kills the server once the first has ended.
  void transfer_across_a_crash(uint32_t operation) {
    constexpr uint64_t length = 128 * kib;
    constexpr size_t count = memory_size / length;
    const Registered buffer(memory_->span(), path_flags());
    weft_queue queue = 0;
    ASSERT_WEFT(weft_queue_create(count, &queue));
    const auto submit = [&](uint64_t at) {
      const weft_request request{.operation = operation,
                                 .file = file_,
                                 .buffer = buffer,
                                 .offset = at,
                                 .buffer_offset = at,
                                 .length = length};
      ASSERT_WEFT(weft_submit(queue, &request, 1));
    };
    std::array<weft_completion, count> done{};
    for (size_t i = 1; i < count; ++i) submit(i * length);
    ASSERT_EQ(weft_wait(queue, done.data(), 1, 1, -1), 1);
    cluster().kill_server();
    submit(0);  // However fast the others were, this one meets the outage.
    cluster().restart_server();
    ASSERT_EQ(weft_wait(queue, &done[1], count - 1, count - 1, -1), count - 1);
    for (const weft_completion& one : done) EXPECT_EQ(one.result, length) << weft_error();
    ASSERT_WEFT(weft_queue_destroy(queue));
  }

  // Flips the first byte of this text in the target's files.
  static void damage(std::string_view text) {
    int found = 0;
    for (const auto& entry : std::filesystem::directory_iterator(cluster().path("target0/data"))) {
      if (!entry.path().filename().string().starts_with("data.")) continue;
      const Descriptor file(::open(entry.path().c_str(), O_RDWR | O_CLOEXEC));
      std::string piece(mib, '\0');
      for (off_t at = 0; found == 0 && ::pread(file.get(), piece.data(), mib, at) > 0; at += mib) {
        const size_t place = piece.find(text);
        if (place == std::string::npos) continue;
        const char flipped = static_cast<char>(text[0] ^ 1);
        ASSERT_EQ(::pwrite(file.get(), &flipped, 1, at + static_cast<off_t>(place)), 1);
        ASSERT_EQ(::fsync(file.get()), 0);
        ++found;
      }
    }
    ASSERT_EQ(found, 1);
  }
};

TEST_F(GpuFaults, AReadOutlivesItsServer) {
  const std::string data = noise(memory_size, 11);
  store(0, data);
  transfer_across_a_crash(WEFT_READ);
  EXPECT_TRUE(holds(0, data));
}

TEST_F(GpuFaults, AWriteOutlivesItsServer) {
  const std::string data = noise(memory_size, 12);
  ASSERT_TRUE(memory_->write(0, data));
  transfer_across_a_crash(WEFT_WRITE);
  EXPECT_TRUE(same_bytes(stored(), data));
}

TEST_F(GpuFaults, ACorruptBlockFailsOnlyTheReadsThatTouchIt) {
  const std::string data = noise(2 * mib, 13);
  constexpr uint64_t block = mib + (5 * block_size);
  store(0, data);
  ASSERT_WEFT(weft_sync(file_));
  damage(data.substr(block + 100, 64));

  const Registered buffer(memory_->span(), path_flags());
  for (const uint64_t offset : {uint64_t{0}, block - 20001, block + 99}) {
    EXPECT_EQ(weft_read(file_, offset, buffer, 1, data.size() - offset), -EIO) << offset;
    EXPECT_THAT(weft_error(), testing::HasSubstr("corrupt"));
  }
  clear();
  EXPECT_EQ(weft_read(file_, 0, buffer, 0, block), block) << weft_error();
  EXPECT_TRUE(holds(0, data.substr(0, block)));
}

TEST_F(GpuFaults, NoByteLandsAfterACallHasGivenUp) {
  const std::string data = noise(2 * mib, 14);
  store(0, data);
  const weft_file impatient = open_through(cluster().config_with_deadline("3s"), "file");
  const Registered buffer(memory_->span(), path_flags());
  ASSERT_EQ(weft_read(impatient, 0, buffer, 0, 100000), 100000) << weft_error();

  // The server has the requests, and will push their bytes as soon as it wakes.
  cluster().signal_server(SIGSTOP);
  EXPECT_EQ(weft_read(impatient, 0, buffer, 0, data.size()), -EIO);
  clear();
  cluster().signal_server(SIGCONT);
  EXPECT_TRUE(same_bytes(stored(), data));
  ASSERT_EQ(weft_read(impatient, 0, buffer, data.size(), mib), mib) << weft_error();

  driver()->synchronize_context();
  driver()->flush_rdma_writes(cuda::flush_current_context, cuda::visible_to_owner);
  EXPECT_TRUE(holds(data.size(), data.substr(0, mib)));
}

}  // namespace
}  // namespace weft::gpu
