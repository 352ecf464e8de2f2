#include "common/disk/file_disk.h"

#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/sysinfo.h>

#include <algorithm>
#include <array>
#include <fstream>
#include <thread>

#include <gmock/gmock.h>

#include "tests/common/disk/scratch_dir.h"

namespace weft {
namespace {

using testing::HasSubstr;

class FileDiskTest : public testing::Test {
 protected:
  void SetUp() override {
    auto ring = Ring::create(*loop_);
    if (!ring) GTEST_SKIP() << ring.error().message();
    ring_ = *std::move(ring);
  }
  void TearDown() override { loop_->reactor().destroy_tasks(); }

  void attach(const std::string& dir) {
    disk_.reset();
    disk_ = FileDisk::open(*ring_, dir).value();
    ASSERT_TRUE(loop_->run(disk_->attach()));
  }

  Task<Status> fill(uint64_t offset, size_t length, char byte) {
    const AlignedBytes memory(length);
    std::ranges::fill(memory.span(), byte);
    co_return co_await disk_->write(offset, memory.span());
  }

  bool holds(uint64_t offset, size_t length, char byte) {
    const AlignedBytes memory(length);
    std::ranges::fill(memory.span(), '?');
    return loop_->run(disk_->read(offset, memory.span())) &&
           std::cmp_equal(std::ranges::count(memory.span(), byte), length);
  }

  ScratchDir dir_;
  std::unique_ptr<EventLoop> loop_ = EventLoop::create().value();
  std::unique_ptr<Ring> ring_;
  std::unique_ptr<FileDisk> disk_;
};

TEST_F(FileDiskTest, MovesAnyPartOfMemoryThatIsToBeReused) {
  const AlignedBytes memory(mib);
  const std::span<char> middle = memory.span().subspan(64 * kib, 8 * kib);
  for (const char byte : {'a', 'b'}) {
    attach(dir_.path());
    disk_->expect_reuse(memory.span());
    std::ranges::fill(middle, byte);
    ASSERT_TRUE(loop_->run(disk_->write(Disk::zone_size - (4 * kib), middle)));
    EXPECT_TRUE(holds(Disk::zone_size - (4 * kib), 8 * kib, byte));

    ASSERT_TRUE(loop_->run(fill(0, mib, 'c')));
    ASSERT_TRUE(loop_->run(disk_->read(0, memory.span())));
    EXPECT_EQ(std::ranges::count(memory.span(), 'c'), mib);
  }
}

TEST_F(FileDiskTest, TouchesNothingUntilAttachedAndTakesNoSpaceUntilAsked) {
  disk_ = FileDisk::open(*ring_, dir_.path()).value();
  EXPECT_TRUE(std::filesystem::is_empty(dir_.path()));
  ASSERT_TRUE(loop_->run(disk_->attach()));
  EXPECT_EQ(bytes_taken_in(dir_.path()), 0);
  EXPECT_EQ(disk_->size(), 0);
  EXPECT_TRUE(holds(gib, 8 * kib, 0));
}

TEST_F(FileDiskTest, BytesAcrossZonesAndFilesSurviveReopening) {
  attach(dir_.path());
  const auto edge = [](size_t zone) { return (zone * Disk::zone_size) - (8 * kib); };
  const size_t zones = FileDisk::file_count + 2;
  for (size_t zone = 1; zone <= zones; ++zone) {
    ASSERT_TRUE(loop_->run(disk_->reserve(edge(zone), 16 * kib)));
    ASSERT_TRUE(loop_->run(fill(edge(zone), 16 * kib, static_cast<char>(zone))));
  }
  ASSERT_TRUE(loop_->run(disk_->sync()));

  attach(dir_.path());
  EXPECT_EQ(disk_->size(), edge(zones) + (16 * kib));
  for (size_t zone = 1; zone <= zones; ++zone) {
    EXPECT_TRUE(holds(edge(zone), 16 * kib, static_cast<char>(zone))) << zone;
    EXPECT_TRUE(holds(edge(zone) + (16 * kib), 4 * kib, 0)) << zone;
  }
}

TEST_F(FileDiskTest, PunchingGivesBackWhatReservingTook) {
  attach(dir_.path());
  ASSERT_TRUE(loop_->run(disk_->reserve(0, 8 * mib)));
  EXPECT_GE(bytes_taken_in(dir_.path()), 8 * mib);
  ASSERT_TRUE(loop_->run(fill(0, mib, 'a')));
  ASSERT_TRUE(loop_->run(disk_->punch(mib, 7 * mib)));
  EXPECT_LT(bytes_taken_in(dir_.path()), 2 * mib);
  EXPECT_TRUE(holds(0, mib, 'a'));
}

TEST_F(FileDiskTest, MoreWritesThanTheRingHoldsAllLand) {
  attach(dir_.path());
  constexpr size_t count = 1000;
  ASSERT_TRUE(loop_->run(disk_->reserve(0, count * 4 * kib)));
  TaskGroup writes;
  for (size_t i = 0; i < count; ++i) writes.start(fill(i * 4 * kib, 4 * kib, 'w'));
  ASSERT_TRUE(loop_->run(writes.join()));
  EXPECT_TRUE(holds(0, count * 4 * kib, 'w'));
}

TEST_F(FileDiskTest, DestroyingTasksWaitsForTheirWritesBeforeTheirMemoryDies) {
  attach(dir_.path());
  TaskGroup writes;
  for (size_t i = 0; i < 8; ++i) writes.start(fill(i * mib, mib, 'd'));
  loop_->reactor().destroy_tasks();
  EXPECT_TRUE(holds(0, 8 * mib, 'd'));
}

TEST_F(FileDiskTest, WorksOnAFilesystemWithoutDirectIoOrFallocate) {
  const ScratchFilesystem ramfs("ramfs");
  if (!ramfs) GTEST_SKIP() << "making a ramfs takes CAP_SYS_ADMIN";
  attach(ramfs.path());
  EXPECT_FALSE(disk_->direct_io());
  EXPECT_GT(disk_->space().value().available_bytes, mib);
  ASSERT_TRUE(loop_->run(disk_->reserve(0, mib)));
  ASSERT_TRUE(loop_->run(fill(4 * kib, 64 * kib, 'r')));
  ASSERT_TRUE(loop_->run(disk_->sync()));
  ASSERT_TRUE(loop_->run(disk_->punch(0, 4 * kib)));
  EXPECT_TRUE(holds(4 * kib, 64 * kib, 'r'));
}

TEST_F(FileDiskTest, AFilesystemInMemoryHasRoomInThePageCacheToo) {
  const ScratchFilesystem ramfs("ramfs");
  if (!ramfs) GTEST_SKIP() << "making a ramfs takes CAP_SYS_ADMIN";
  attach(ramfs.path());
  // Reading a hole fills the page cache, and writes nothing.
  const ScratchDir other;
  const std::string hole = other.path() + "/hole";
  std::ofstream(hole).close();
  std::filesystem::resize_file(hole, 512 * mib);
  std::ifstream(hole).ignore(512 * mib);

  struct sysinfo memory{};
  ASSERT_EQ(::sysinfo(&memory), 0);
  const DiskSpace space = disk_->space().value();
  EXPECT_GE(space.total_bytes, space.available_bytes);
  EXPECT_GT(space.available_bytes, uint64_t{memory.freeram} * memory.mem_unit);
}

TEST_F(FileDiskTest, AFullFilesystemGivesEnospcNamingTheFile) {
  const ScratchFilesystem small("tmpfs", "1m");
  if (!small) GTEST_SKIP() << "making a tmpfs takes CAP_SYS_ADMIN";
  attach(small.path());
  const Status reserved = loop_->run(disk_->reserve(0, 2 * mib));
  ASSERT_TRUE(reserved.failed_with(ENOSPC));
  EXPECT_THAT(reserved.error().cause, HasSubstr("data.0"));
  EXPECT_NE(disk_->filesystem(), FileDisk::open(*ring_, dir_.path()).value()->filesystem());
}

// As a container's profile does, but for the calling thread alone.
bool refuse_io_uring(uint32_t code) {
  std::array<sock_filter, 4> steps{{
      BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, nr)),
      BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_io_uring_setup, 0, 1),
      BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | code),
      BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
  }};
  const sock_fprog program{.len = steps.size(), .filter = steps.data()};
  return ::prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0 &&
         ::prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program) == 0;
}

TEST(Ring, SaysWhatToDoWhereIoUringIsForbidden) {
  std::thread([] {
    if (!refuse_io_uring(EPERM)) GTEST_SKIP() << "the kernel has no seccomp filters";
    const auto loop = EventLoop::create().value();
    const auto ring = Ring::create(*loop);
    ASSERT_TRUE(ring.failed_with(EPERM));
    EXPECT_THAT(ring.error().cause, HasSubstr("seccomp"));
  }).join();
}

TEST(Ring, NamesTheLimitOnLockedMemoryWhenThereIsNoRoomForIt) {
  std::thread([] {
    if (!refuse_io_uring(ENOMEM)) GTEST_SKIP() << "the kernel has no seccomp filters";
    const auto loop = EventLoop::create().value();
    const auto ring = Ring::create(*loop);
    ASSERT_TRUE(ring.failed_with(ENOMEM));
    EXPECT_THAT(ring.error().cause, HasSubstr("ulimit -l"));
  }).join();
}

}  // namespace
}  // namespace weft
