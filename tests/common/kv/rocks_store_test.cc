#include "common/kv/rocks_store.h"

#include <fstream>
#include <map>
#include <random>

#include <gmock/gmock.h>

#include "common/runtime/units.h"
#include "tests/common/disk/scratch_dir.h"
#include "tools/sim/core/memory_store.h"

namespace weft {
namespace {

using testing::HasSubstr;

StoreIdentity ours() { return {.cluster = "c", .owner = "target 1", .format_version = 1}; }

Status put(KvStore& store, std::string key, std::string value) {
  Batch batch;
  batch.put(std::move(key), std::move(value));
  return store.write(batch);
}

std::vector<std::string> listed(KvStore& store, std::string_view prefix, std::string_view from) {
  std::vector<std::string> items;
  EXPECT_TRUE(store.scan(prefix, from, [&](std::string_view key, std::string_view value) {
    items.push_back(fmt::format("{}={}", key, value));
    return items.size() < 10;
  }));
  return items;
}

// Each file's bytes and time, and the directory's own time.
auto snapshot_of(const std::string& dir) {
  std::map<std::string, std::pair<std::string, std::filesystem::file_time_type>> files;
  files["."].second = std::filesystem::last_write_time(dir);
  for (const auto& file : std::filesystem::directory_iterator(dir)) {
    std::ifstream stream(file.path());
    files[file.path()] = {{std::istreambuf_iterator<char>(stream), {}}, file.last_write_time()};
  }
  return files;
}

class RocksStoreTest : public testing::Test {
 protected:
  auto open(const std::string& dir, const StoreIdentity& identity = ours()) {
    return RocksStore::open(dir, *pool_, 8 * mib, identity);
  }

  ScratchDir dir_;
  std::unique_ptr<EventLoop> loop_ = EventLoop::create().value();
  std::unique_ptr<BlockingPool> pool_ = BlockingPool::create(*loop_, 1).value();
};

TEST_F(RocksStoreTest, AgreesWithTheFakeAcrossReopening) {
  std::mt19937_64 random(1);
  const auto random_key = [&] {
    std::string key(random() % 4, ' ');
    for (char& byte : key) byte = std::string_view("\0ab\xff", 4)[random() % 4];
    return key;
  };
  MemoryStore fake;
  for (int life = 0; life < 3; ++life) {
    const auto store = open(dir_.path()).value();
    for (int step = 0; step < 1000; ++step) {
      Batch batch;
      batch.put(random_key(), step % 5 == 0 ? "" : std::to_string(step));
      batch.erase(random_key());
      ASSERT_TRUE(store->write(batch) && fake.write(batch));
      const std::string key = random_key();
      const std::string from = random_key();
      ASSERT_EQ(store->get(key).value(), fake.get(key).value());
      ASSERT_EQ(listed(*store, key, from), listed(fake, key, from));
    }
  }
}

TEST_F(RocksStoreTest, AcknowledgedBatchesAreInItsFilesWithoutASyncOrAClose) {
  const auto store = open(dir_.path()).value();
  ASSERT_TRUE(put(*store, "key", "value"));
  const ScratchDir copy;
  std::filesystem::copy(dir_.path(), copy.path());
  EXPECT_EQ(open(copy.path()).value()->get("key").value(), "value");
}

TEST_F(RocksStoreTest, SyncsSideBySideAllEndAndASmallStoreTakesLittleDisk) {
  const auto store = open(dir_.path()).value();
  TaskGroup syncs;
  for (int i = 0; i < 100; ++i) {
    ASSERT_TRUE(put(*store, std::to_string(i), "value"));
    syncs.start(store->sync());
  }
  EXPECT_TRUE(loop_->run(syncs.join()));
  EXPECT_LT(bytes_taken_in(dir_.path()), 256 * kib);
}

TEST_F(RocksStoreTest, ANewerFormatOrAnotherOwnerIsRefusedUntouched) {
  StoreIdentity newer = ours();
  ++newer.format_version;
  const ScratchDir crashed;
  {
    const auto store = open(dir_.path(), newer).value();
    ASSERT_TRUE(loop_->run(claim_store(*store, newer)));
    std::filesystem::copy(dir_.path(), crashed.path());
  }
  StoreIdentity other = newer;
  other.owner = "target 2";
  for (const std::string& dir : {dir_.path(), crashed.path()}) {
    const auto before = snapshot_of(dir);
    const auto too_old = open(dir);
    ASSERT_TRUE(too_old.failed_with(EPROTONOSUPPORT));
    EXPECT_THAT(too_old.error().cause, HasSubstr(dir));
    EXPECT_TRUE(open(dir, other).failed_with(EINVAL));
    EXPECT_TRUE(snapshot_of(dir) == before);
  }
}

void flip_a_byte_in_the_log(const std::string& dir) {
  for (const auto& entry : std::filesystem::directory_iterator(dir)) {
    if (entry.path().extension() != ".log" || entry.file_size() == 0) continue;
    std::fstream file(entry.path());
    const auto middle = static_cast<std::streamoff>(entry.file_size() / 2);
    const int byte = file.seekg(middle).get();
    file.seekp(middle).put(static_cast<char>(~byte));
  }
}

TEST_F(RocksStoreTest, ALogThatLostSyncedBatchesIsRefusedUntouchedAndATornTailIsNot) {
  const auto store = open(dir_.path()).value();
  for (int i = 0; i < 10; ++i) ASSERT_TRUE(put(*store, std::to_string(i), std::string(100, 'v')));
  const ScratchDir torn;
  std::filesystem::copy(dir_.path(), torn.path());
  flip_a_byte_in_the_log(torn.path());
  EXPECT_TRUE(open(torn.path()));

  ASSERT_TRUE(loop_->run(store->sync()));
  const ScratchDir rotten;
  std::filesystem::copy(dir_.path(), rotten.path());
  flip_a_byte_in_the_log(rotten.path());
  const auto before = snapshot_of(rotten.path());
  const auto refused = open(rotten.path());
  ASSERT_TRUE(refused.failed_with(EIO));
  EXPECT_THAT(refused.error().cause, HasSubstr(rotten.path() + " is damaged"));
  EXPECT_TRUE(snapshot_of(rotten.path()) == before);

  std::filesystem::remove(rotten.path() + "/CURRENT");
  EXPECT_TRUE(open(rotten.path()).failed_with(EIO));
}

// Of a store with three batches of one size in its log, makes a copy that has only the first so
// many there, and the third in a later log.
void copy_with_two_logs(const std::string& from, const std::string& to, size_t kept) {
  std::filesystem::copy(from, to);
  for (const auto& [path, file] : snapshot_of(to)) {
    if (!path.ends_with(".log")) continue;
    const size_t record = file.first.size() / 3;
    std::filesystem::resize_file(path, kept * record);
    std::ofstream(to + "/000099.log") << file.first.substr(2 * record);
  }
}

TEST_F(RocksStoreTest, ALaterLogIsReplayedOnlyIfTheOneBeforeItIsWhole) {
  using testing::ElementsAre;
  const auto store = open(dir_.path()).value();
  for (const char* key : {"ka", "kb", "kc"}) ASSERT_TRUE(put(*store, key, "1"));
  const ScratchDir whole;
  copy_with_two_logs(dir_.path(), whole.path(), 2);
  EXPECT_THAT(listed(*open(whole.path()).value(), "k", ""), ElementsAre("ka=1", "kb=1", "kc=1"));

  const ScratchDir cut;
  copy_with_two_logs(dir_.path(), cut.path(), 1);
  const auto recovered = open(cut.path()).value();
  ASSERT_TRUE(put(*recovered, "kd", "1"));
  const ScratchDir crashed_again;
  std::filesystem::copy(cut.path(), crashed_again.path());
  EXPECT_THAT(listed(*open(crashed_again.path()).value(), "k", ""), ElementsAre("ka=1", "kd=1"));

  ASSERT_TRUE(loop_->run(store->sync()));
  const ScratchDir rotten;
  copy_with_two_logs(dir_.path(), rotten.path(), 1);
  EXPECT_TRUE(open(rotten.path()).failed_with(EIO));
}

TEST_F(RocksStoreTest, BatchesLostInReopeningAfterAFullFilesystemStopItForGood) {
  const ScratchFilesystem small("tmpfs", "8m");
  if (!small) GTEST_SKIP() << "making a tmpfs takes CAP_SYS_ADMIN";
  const std::string dir = small.path() + "/index";
  const std::string filler = small.path() + "/filler";
  const auto store = open(dir).value();
  for (int i = 0; i < 50; ++i) ASSERT_TRUE(put(*store, std::to_string(i), std::string(1000, 'v')));
  std::ofstream(filler) << std::string(std::filesystem::space(dir).available, 'f');
  ASSERT_TRUE(put(*store, "large", std::string(8 * kib, 'v')).failed_with(ENOSPC));
  flip_a_byte_in_the_log(dir);
  std::filesystem::remove(filler);

  EXPECT_TRUE(put(*store, "key", "value").failed_with(EIO));
  EXPECT_TRUE(put(*store, "key", "value").failed_with(EIO));
  EXPECT_TRUE(store->get("49").failed_with(EIO));
}

TEST_F(RocksStoreTest, ADirectoryInUseIsRefusedByName) {
  auto first = open(dir_.path()).value();
  const auto second = open(dir_.path());
  ASSERT_TRUE(second.failed_with(EBUSY));
  EXPECT_THAT(second.error().cause, HasSubstr("another server holds " + dir_.path()));
  first.reset();
  EXPECT_TRUE(open(dir_.path()));
}

TEST_F(RocksStoreTest, AFullFilesystemLosesNothingAndWritesResumeOnceThereIsRoom) {
  const ScratchFilesystem small("tmpfs", "8m");
  if (!small) GTEST_SKIP() << "making a tmpfs takes CAP_SYS_ADMIN";
  const std::string dir = small.path() + "/index";
  const std::string filler = small.path() + "/filler";
  auto store = open(dir).value();
  std::mt19937_64 random(1);
  std::map<std::string, std::optional<std::string>> expected;
  const auto write_one = [&] {
    std::string value(1000, ' ');
    for (char& byte : value) byte = static_cast<char>(random());
    const std::string key = std::to_string(expected.size());
    const Status written = put(*store, key, value);
    expected[key] = written ? std::optional(value) : std::nullopt;
    return written;
  };
  const auto check = [&] {
    for (const auto& [key, value] : expected) ASSERT_TRUE(store->get(key).value() == value) << key;
  };

  // The second time there is room for the log, and it is the flush that fails.
  for (const uint64_t left : {0 * kib, 350 * kib}) {
    std::ofstream(filler) << std::string(std::filesystem::space(dir).available - left, 'f');
    Status written;
    for (int i = 0; written && i < 10000; ++i) written = write_one();
    ASSERT_TRUE(written.failed_with(ENOSPC));
    EXPECT_THAT(written.error().cause, HasSubstr(dir));
    EXPECT_TRUE(write_one().failed_with(ENOSPC));
    check();

    std::filesystem::remove(filler);
    ASSERT_TRUE(write_one());
    ASSERT_TRUE(loop_->run(store->sync()));
    check();
  }
  store.reset();
  store = open(dir).value();
  check();
}

TEST(MemoryStore, APowerCutKeepsWhatWasSyncedAndAPrefixOfTheRest) {
  const auto loop = EventLoop::create().value();
  std::map<std::string, int> outcomes;
  for (uint64_t seed = 0; seed < 40; ++seed) {
    MemoryStore store;
    for (const std::string key : {"a", "b", "c"}) {
      ASSERT_TRUE(put(store, key, ""));
      if (key == "a") ASSERT_TRUE(loop->run(store.sync()));
    }
    store.power_cut(seed);
    std::string kept;
    for (const auto& [key, value] : store.contents()) kept += key;
    ++outcomes[kept];
  }
  using testing::Key;
  EXPECT_THAT(outcomes, testing::ElementsAre(Key("a"), Key("ab"), Key("abc")));
}

}  // namespace
}  // namespace weft
