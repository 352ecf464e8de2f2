#include "tests/server/target_fixture.h"

namespace weft {
namespace {

using testing::HasSubstr;

class ChunkStoreTest : public TargetFixture, public testing::Test {
 protected:
  void fail_disk(FakeDisk::Call failing) {
    disk_.before_call([failing](FakeDisk::Call call) {
      return call == failing ? Status(fail(EIO, "the drive broke")) : Status();
    });
  }

  // The index keeps all, and the disk nothing that was not synced.
  void cut_power_to_disk() {
    crash();
    disk_.drop_unsynced();
    ASSERT_TRUE(start());
  }

  void cut_all_power() {
    crash();
    disk_.drop_unsynced();
    index_.drop_unsynced();
    ASSERT_TRUE(start());
  }

  // Gives the size at which the target was full.
  uint64_t fill(ChunkStore::Ref ref) {
    uint64_t size = 0;
    for (const uint64_t step : {chunk_size, block_size}) {
      while (write(ref, size, std::string(step, 'f'))) size += step;
    }
    return size;
  }

  size_t keys_with(char tag) {
    return std::ranges::count(index_.contents(), tag,
                              [](const auto& item) { return item.first[0]; });
  }
};

TEST_F(ChunkStoreTest, UnalignedWritersOfOneChunkAllSurvive) {
  const std::string whole = random_bytes(chunk_size, 1);
  std::vector<std::shared_ptr<std::optional<Result<ChunkStore::Written>>>> writes;
  std::mt19937_64 random(1);
  std::vector<Range> records;
  for (uint64_t at = 0; at < chunk_size; at = records.back().end()) {
    records.push_back({.start = at, .length = std::min(chunk_size - at, 1 + (random() % 6000))});
  }
  std::ranges::shuffle(records, random);
  writes.reserve(records.size());
  for (const Range& record : records) {
    writes.push_back(
        begin(writing(file(1), record.start, whole.substr(record.start, record.length))));
  }
  int64_t added = 0;
  for (const auto& written : writes) added += wait_for(written).value().added_bytes;
  EXPECT_EQ(added, chunk_size);
  EXPECT_TRUE(holds(file(1), 0, whole));
}

TEST_F(ChunkStoreTest, AReadOfOneBlockIsOneDiskReadAndAHoleIsNone) {
  ASSERT_TRUE(write(file(1), 0, std::string(chunk_size, 'a')));
  EXPECT_TRUE(holds(file(1), 40 * kib, std::string(block_size, 'a')));
  EXPECT_TRUE(holds(file(1), chunk_size, std::string(chunk_size, 0)));
  EXPECT_EQ(disk_.reads(), 1);
}

TEST_F(ChunkStoreTest, ASlowReadNeverSeesItsSpaceReused) {
  const std::string old(block_size, 'o');
  ASSERT_TRUE(write(file(1), 0, old));
  disk_.set_read_delay(1s);
  const auto slow = begin(read_from(store_, file(1), 0, block_size));
  ASSERT_TRUE(write(file(1), 0, std::string(block_size, 'n')));
  begin(store_->sync());
  simulation_.run_for(100ms);
  ASSERT_TRUE(write(file(2), 0, std::string(block_size, 'x')));
  EXPECT_TRUE(wait_for(slow).value() == old);
}

TEST_F(ChunkStoreTest, AFlippedByteIsNeverReadAsGoodNorMergedIntoAGoodBlock) {
  ASSERT_TRUE(write(file(1), 0, "a needle" + std::string(2 * block_size, 'x')));
  ASSERT_TRUE(sync());
  disk_.flip_byte(disk_.find("needle").value_or(0));
  restart();
  EXPECT_TRUE(read(file(1), 0, 1).failed_with(EILSEQ));
  EXPECT_TRUE(holds(file(1), block_size, "xxx"));
  EXPECT_TRUE(write(file(1), 100, "patch").failed_with(EIO));
  EXPECT_TRUE(run(store_->punch(file(1), next_origin(), 100, 5)).failed_with(EIO));

  EXPECT_EQ(run(store_->cut(file(1, 1), 100)), block_size);
  EXPECT_TRUE(read(file(1, 1), 0, 1).failed_with(EILSEQ));
  ASSERT_TRUE(write(file(1, 1), 0, std::string(block_size, 'n')));
  EXPECT_TRUE(holds(file(1, 1), 0, "nnn"));
}

TEST_F(ChunkStoreTest, AWriteWhoseBlocksWereLostFallsBackAndFailsItsSyncForEver) {
  const Mark synced = write(file(1), 0, "old").value().mark;
  ASSERT_TRUE(sync());
  const Mark lost = write(file(1), 0, "new").value().mark;
  cut_power_to_disk();
  EXPECT_TRUE(holds(file(1), 0, "old"));
  restart();
  EXPECT_TRUE(sync({synced}));
  EXPECT_TRUE(sync({synced, lost}).failed_with(EIO));
  EXPECT_TRUE(sync({{.incarnation = lost.incarnation - 1}}).failed_with(EIO));
}

TEST_F(ChunkStoreTest, WritesThatOutlivedAKillAreMadeDurableByRecovery) {
  const Mark mark = write(file(1), 0, "kept").value().mark;
  restart();
  cut_all_power();
  EXPECT_TRUE(sync({mark}));
  EXPECT_TRUE(holds(file(1), 0, "kept"));
}

TEST_F(ChunkStoreTest, AFailedSyncIsNeverFollowedByASuccessfulOne) {
  const Mark mark = write(file(1), 0, "doubtful").value().mark;
  fail_disk(FakeDisk::Call::sync);
  EXPECT_TRUE(sync({mark}).failed_with(EIO));
  disk_.before_call(nullptr);
  EXPECT_TRUE(sync({mark}).failed_with(EIO));
  EXPECT_TRUE(write(file(1), 0, "more").failed_with(EIO));
  EXPECT_THAT(store_->health().error().cause, HasSubstr("the drive broke"));

  restart();
  EXPECT_TRUE(sync({mark}).failed_with(EIO));
  EXPECT_TRUE(sync({write(file(1), 0, "again").value().mark}));
}

TEST_F(ChunkStoreTest, AFailedDiskOrIndexWriteChangesNothingAndLeaksNothing) {
  ASSERT_TRUE(write(file(1), 0, std::string(3 * block_size, 'o')));
  ASSERT_TRUE(sync());
  const uint64_t free = store_->free_bytes();
  fail_disk(FakeDisk::Call::write);
  EXPECT_TRUE(write(file(1), block_size, "new").failed_with(EIO));
  disk_.before_call(nullptr);
  index_.before_write([](const Batch&) { return fail(ENOSPC); });
  EXPECT_TRUE(write(file(1), block_size, "new").failed_with(ENOSPC));
  index_.before_write(nullptr);

  EXPECT_TRUE(holds(file(1), 0, std::string(3 * block_size, 'o')));
  EXPECT_EQ(store_->free_bytes(), free);
  ASSERT_TRUE(remove(file(1)));
  EXPECT_EQ(store_->used_bytes(), 0);
}

TEST_F(ChunkStoreTest, SyncsAreSharedComeByThemselvesAndStopWhenIdle) {
  ASSERT_TRUE(write(file(1), 0, "first"));
  for (int i = 0; i < 20; ++i) begin(store_->sync());
  ASSERT_TRUE(sync());
  EXPECT_EQ(disk_.syncs(), 1);

  ASSERT_TRUE(write(file(1), 0, "later"));
  simulation_.run_for(5s);
  const uint64_t index_writes = index_.writes();
  simulation_.run_for(3h);
  EXPECT_EQ(disk_.syncs(), 2);
  EXPECT_EQ(index_.writes(), index_writes);
  cut_all_power();
  EXPECT_TRUE(holds(file(1), 0, "later"));
}

TEST_F(ChunkStoreTest, AStreamOfWritesKeepsTheJournalShort) {
  for (uint64_t i = 0; i < 5000; ++i) ASSERT_TRUE(write(file(1), 0, std::string(block_size, 'j')));
  EXPECT_LT(keys_with(tag::journal), 1000);
}

TEST_F(ChunkStoreTest, AResendAcrossARestartTakesEffectOnceAndCoversNothingNewer) {
  const ChunkStore::Origin writer = next_origin();
  const ChunkStore::Origin puncher = next_origin();
  ASSERT_TRUE(run(write_to(store_, file(1), writer, 0, "first")));
  ASSERT_TRUE(run(store_->punch(file(1), puncher, chunk_size, 4 * chunk_size)));
  ASSERT_TRUE(write(file(1), 0, "newer"));
  ASSERT_TRUE(write(file(1), 3 * chunk_size, "newer"));
  restart();
  EXPECT_EQ(run(write_to(store_, file(1), writer, 0, "first")).value().added_bytes, block_size);
  EXPECT_TRUE(run(store_->punch(file(1), puncher, chunk_size, 4 * chunk_size)));
  EXPECT_TRUE(holds(file(1), 0, "newer"));
  EXPECT_TRUE(holds(file(1), 3 * chunk_size, "newer"));
}

TEST_F(ChunkStoreTest, ACutZeroesTheTailClipsLateWritesAndRefusesLateReads) {
  ASSERT_TRUE(write(file(1), 0, "0123456789"));
  ASSERT_TRUE(write(file(1), 5 * chunk_size, "far"));
  EXPECT_EQ(run(store_->cut(file(1, 1), 4)), block_size);
  cut_all_power();
  ASSERT_TRUE(write(file(1, 0), 2, "late write"));
  EXPECT_EQ(write(file(1, 0), chunk_size, "all of it late").value().added_bytes, 0);
  EXPECT_TRUE(holds(file(1, 1), 0, "01la" + std::string(6 * chunk_size, 0)));
  EXPECT_TRUE(read(file(1, 0), 0, 1).failed_with(ESTALE));
}

TEST_F(ChunkStoreTest, ARepeatedOrLateCutSparesWhatWasWrittenSince) {
  ASSERT_TRUE(run(store_->cut(file(1, 1), 0)));
  ASSERT_TRUE(write(file(1, 1), 0, "one"));
  ASSERT_TRUE(run(store_->cut(file(1, 1), 0)));
  EXPECT_TRUE(holds(file(1, 1), 0, "one"));

  ASSERT_TRUE(write(file(1, 5), chunk_size, "five"));
  ASSERT_TRUE(run(store_->cut(file(1, 4), 2)));
  EXPECT_TRUE(holds(file(1, 5), 0, std::string("on\0", 3)));
  EXPECT_TRUE(holds(file(1, 5), chunk_size, "five"));
}

TEST_F(ChunkStoreTest, WritesInFlightDoNotOutliveACutADeleteOrAFence) {
  const auto before_cut = begin(writing(file(1), chunk_size, "bytes"));
  EXPECT_EQ(run(store_->cut(file(1, 1), 0)), 0);
  EXPECT_TRUE(wait_for(before_cut));

  const auto before_delete = begin(writing(file(2), 0, "bytes"));
  ASSERT_TRUE(remove(file(2)));
  EXPECT_TRUE(wait_for(before_delete).failed_with(ESTALE));

  const auto before_fence = begin(writing(file(3), 0, "bytes"));
  ASSERT_TRUE(run(store_->fence({SessionId{7}})));
  EXPECT_TRUE(wait_for(before_fence).failed_with(EKEYEXPIRED));
  EXPECT_EQ(store_->used_bytes(), 0);

  cut_all_power();
  EXPECT_TRUE(write(file(3), 0, "bytes").failed_with(EKEYEXPIRED));
  EXPECT_TRUE(run(write_to(store_, file(3), {.session = SessionId{8}}, 0, "bytes")));
}

TEST_F(ChunkStoreTest, TheOldestFencesAreForgottenPastTheLimit) {
  Fences fences(index_);
  for (uint64_t i = 1; i <= Fences::max_count + 2; ++i) ASSERT_TRUE(fences.add(SessionId{i}));
  Fences reloaded(index_);
  ASSERT_TRUE(reloaded.load() && reloaded.add(SessionId{1}));
  EXPECT_EQ(keys_with(tag::fence), Fences::max_count);
  EXPECT_FALSE(reloaded.contains(SessionId{3}));
  EXPECT_TRUE(reloaded.contains(SessionId{4}));
}

TEST_F(ChunkStoreTest, ATombstoneRefusesReadsAndWritesForADayAndThenGoes) {
  ASSERT_TRUE(write(file(1), 0, "bytes"));
  ASSERT_TRUE(remove(file(1)));
  const uint64_t writes = index_.writes();
  ASSERT_TRUE(run(store_->remove({file(2).data, file(3).data, file(4).data})));
  EXPECT_EQ(index_.writes(), writes + 1);

  cut_all_power();
  simulation_.run_for(23h);
  EXPECT_TRUE(read(file(1), 0, 1).failed_with(ESTALE));
  EXPECT_TRUE(write(file(2), 0, "late").failed_with(ESTALE));
  simulation_.run_for(3h);
  EXPECT_EQ(keys_with(tag::data) + keys_with(tag::tombstones), 0);
}

TEST_F(ChunkStoreTest, ARepeatFinishesALargeDeleteThatACrashInterrupted) {
  for (uint64_t i = 0; i < 300; ++i) ASSERT_TRUE(write(file(1), i * chunk_size, "bytes"));
  begin(store_->remove({file(1).data}));
  restart();
  ASSERT_GT(store_->used_bytes(), 0) << "a delete lets the reactor run between its steps";
  ASSERT_TRUE(remove(file(1)));
  cut_all_power();
  EXPECT_EQ(store_->used_bytes(), 0);
  EXPECT_EQ(keys_with(tag::chunk), 0);
}

TEST_F(ChunkStoreTest, ALargeDeleteThatIsNoLongerWantedStopsAndARepeatFinishesIt) {
  for (uint64_t i = 0; i < 300; ++i) ASSERT_TRUE(write(file(1), i * chunk_size, "bytes"));
  EXPECT_TRUE(run(store_->remove({file(1).data}, [] { return false; })).failed_with(EREMCHG));
  EXPECT_GT(keys_with(tag::chunk), 200);
  EXPECT_TRUE(read(file(1), 0, 5).failed_with(ESTALE));
  ASSERT_TRUE(remove(file(1)));
  EXPECT_EQ(store_->used_bytes(), 0);
}

TEST_F(ChunkStoreTest, ALongMapComesInPieces) {
  for (uint64_t i = 0; i < 1030; ++i) ASSERT_TRUE(write(file(1), i * 128 * kib, "bytes"));
  const auto first = run(store_->map(file(1), 0)).value();
  ASSERT_TRUE(first.more);
  const auto rest = run(store_->map(file(1), first.ranges.back().end())).value();
  EXPECT_FALSE(rest.more);
  EXPECT_EQ(first.ranges.size() + rest.ranges.size(), 1030);
}

TEST_F(ChunkStoreTest, DiskIsTakenAsDataArrivesAndGivenBackAfterADelete) {
  EXPECT_EQ(disk_.taken_bytes(), 0);
  ASSERT_TRUE(write(file(1), 0, "small"));
  EXPECT_LE(disk_.taken_bytes(), mib);
  for (uint64_t i = 0; i < 40; ++i) ASSERT_TRUE(write(file(2), i * mib, std::string(mib, 'b')));
  EXPECT_EQ(keys_with(tag::used), 1) << "a stream lies in one piece";
  simulation_.run_for(5s);
  EXPECT_EQ(disk_.taken_bytes(), (40 * mib) + block_size);

  ASSERT_TRUE(remove(file(2)));
  restart();
  simulation_.run_for(5s);
  EXPECT_EQ(disk_.taken_bytes(), block_size);
  EXPECT_TRUE(holds(file(1), 0, "small"));
}

TEST_F(ChunkStoreTest, AFullTargetKeepsItsReserveAndStillCutsAndDeletes) {
  disk_.set_capacity(16 * mib);
  ASSERT_EQ(fill(file(1)), 14 * mib);
  EXPECT_EQ(store_->free_bytes(), 0);
  const auto refused = write(file(2), 0, "more");
  ASSERT_TRUE(refused.failed_with(ENOSPC));
  EXPECT_THAT(refused.error().cause, HasSubstr("target 1 (/drive) is full"));

  EXPECT_EQ(run(store_->cut(file(1, 1), (14 * mib) - 10)), 14 * mib);
  ASSERT_TRUE(remove(file(1)));
  EXPECT_EQ(disk_.taken_bytes(), 0);
  EXPECT_EQ(fill(file(2)), 14 * mib);
}

TEST_F(ChunkStoreTest, ANearlyFullTargetWritesIntoScatteredAndJustReplacedSpace) {
  disk_.set_capacity(8 * mib);
  const uint64_t size = fill(file(1));
  for (uint64_t at = 0; at < size; at += 3 * block_size) {
    ASSERT_TRUE(run(store_->punch(file(1), next_origin(), at, block_size)));
  }
  for (uint64_t round = 0; round < 5; ++round) {
    const std::string bytes = random_bytes(chunk_size, round);
    ASSERT_TRUE(write(file(2), 0, bytes));
    EXPECT_TRUE(holds(file(2), 0, bytes));
  }
}

TEST_F(ChunkStoreTest, AnIndexOfANewerFormatOrNoneAtAllLeavesTheDataAlone) {
  ASSERT_TRUE(write(file(1), 0, "precious"));
  crash();
  const MemoryStore::Contents before = index_.contents();
  ChunkStore::Options older = target_options();
  older.identity.format_version = 0;
  EXPECT_TRUE(start(older).failed_with(EPROTONOSUPPORT));
  EXPECT_EQ(index_.contents(), before);

  Batch wipe;
  for (const auto& [key, value] : before) wipe.erase(key);
  ASSERT_TRUE(index_.write(wipe));
  for (int attempt = 0; attempt < 2; ++attempt) {
    const Status started = start();
    ASSERT_FALSE(started);
    EXPECT_THAT(started.error().cause, HasSubstr("no index"));
  }
  EXPECT_TRUE(disk_.find("precious"));
}

}  // namespace
}  // namespace weft
