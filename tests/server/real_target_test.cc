// The chunk store on io_uring and RocksDB.

#include "common/disk/file_disk.h"
#include "common/kv/rocks_store.h"
#include "tests/common/disk/scratch_dir.h"
#include "tests/server/target_fixture.h"

namespace weft {
namespace {

class RealTargetTest : public testing::Test {
 protected:
  void SetUp() override {
    auto ring = Ring::create(*loop_);
    if (!ring) GTEST_SKIP() << ring.error().message();
    ring_ = *std::move(ring);
  }
  void TearDown() override { crash(); }

  void start(const std::string& dir) {
    pool_ = BlockingPool::create(*loop_, 1).value();
    index_ = RocksStore::open(dir + "/index", *pool_, 8 * mib, target_options().identity).value();
    disk_ = FileDisk::open(*ring_, dir).value();
    store_ = loop_->run(ChunkStore::open(disk_.get(), index_.get(), target_options())).value();
    store_->start();
  }

  void crash() {
    loop_->reactor().destroy_tasks();
    store_.reset();
    disk_.reset();
    index_.reset();
    pool_.reset();  // A sync that is under way there keeps the index locked.
  }

  Task<Result<ChunkStore::Written>> writing(uint64_t id, uint64_t offset, std::string bytes) {
    return write_to(store_.get(), file(id), {.request = ++requests_}, offset, std::move(bytes));
  }

  void write_crash_and_read(const std::string& dir) {
    start(dir);
    const std::string bytes = random_bytes(40 * mib, 1);
    std::vector<Task<Result<ChunkStore::Written>>> writes;
    for (uint64_t at = 0; at < bytes.size();) {
      const uint64_t length = std::min(at < mib ? 47008 : mib, chunk_size - (at % chunk_size));
      writes.push_back(writing(1, at, bytes.substr(at, length)));
      at += length;
    }
    const Mark mark = loop_->run(gather(std::move(writes))).value().back().mark;
    crash();
    start(dir);
    EXPECT_TRUE(loop_->run(store_->sync({mark})));
    EXPECT_TRUE(loop_->run(read_from(store_.get(), file(1), 0, bytes.size())).value() == bytes);
  }

  ScratchDir dir_;
  std::unique_ptr<EventLoop> loop_ = EventLoop::create().value();
  std::unique_ptr<BlockingPool> pool_;
  std::unique_ptr<Ring> ring_;
  std::unique_ptr<RocksStore> index_;
  std::unique_ptr<FileDisk> disk_;
  std::unique_ptr<ChunkStore> store_;
  uint64_t requests_ = 0;
};

TEST_F(RealTargetTest, WritesSurviveARestartAndADeleteGivesTheirSpaceBack) {
  write_crash_and_read(dir_.path());
  EXPECT_GE(bytes_taken_in(dir_.path()), 40 * mib);
  ASSERT_TRUE(loop_->run(store_->remove({file(1).data})));
  ASSERT_TRUE(loop_->run(store_->stop()));
  EXPECT_LT(bytes_taken_in(dir_.path()), mib);
}

TEST_F(RealTargetTest, WritesSurviveARestartWithoutDirectIo) {
  const ScratchFilesystem ramfs("ramfs");
  if (!ramfs) GTEST_SKIP() << "making a ramfs takes CAP_SYS_ADMIN";
  write_crash_and_read(ramfs.path());
  EXPECT_FALSE(disk_->direct_io());
  crash();
}

TEST_F(RealTargetTest, AFullFilesystemStillRestartsAndDeletes) {
  const ScratchFilesystem small("tmpfs", "16m");
  if (!small) GTEST_SKIP() << "making a tmpfs takes CAP_SYS_ADMIN";
  start(small.path());
  for (uint64_t id = 0; id < 2; ++id) {
    uint64_t size = 0;
    Result<ChunkStore::Written> written;
    while ((written = loop_->run(writing(id, size, random_bytes(mib, size))))) size += mib;
    EXPECT_TRUE(written.failed_with(ENOSPC));
    EXPECT_GE(size, 12 * mib);
    crash();
    start(small.path());
    EXPECT_TRUE(loop_->run(read_from(store_.get(), file(id), 0, mib)).value() ==
                random_bytes(mib, 0));
    ASSERT_TRUE(loop_->run(store_->remove({file(id).data})));
  }
  crash();
}

}  // namespace
}  // namespace weft
