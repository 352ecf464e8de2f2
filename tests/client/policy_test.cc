#include <deque>
#include <random>

#include <gtest/gtest.h>

#include "client/core/file/read_pattern.h"
#include "client/core/file/write_shares.h"
#include "client/core/names/known_names.h"
#include "client/core/processes.h"
#include "common/layout/geometry.h"

namespace weft::client {
namespace {

constexpr uint64_t largest_window = 16 * mib;

TEST(ReadPattern, GrowsItsWindowForASequentialReaderAndDropsItAtASeek) {
  ReadPattern pattern;
  EXPECT_EQ(pattern.advance(0, 128 * kib, largest_window).window, 0U);
  EXPECT_EQ(pattern.advance(128 * kib, 128 * kib, largest_window).window, mib);
  uint64_t window = 0;
  for (uint64_t at = 256 * kib; at < 8 * mib; at += 128 * kib) {
    window = pattern.advance(at, 128 * kib, largest_window).window;
  }
  EXPECT_EQ(window, largest_window);
  EXPECT_EQ(pattern.advance(gib, 128 * kib, largest_window).window, 0U);
}

TEST(ReadPattern, FetchesNothingAheadOfScatteredReads) {
  ReadPattern pattern;
  std::mt19937_64 random(1);
  for (int i = 0; i < 10000; ++i) {
    const auto forecast = pattern.advance(random() % 65536 * 128 * kib, 128 * kib, largest_window);
    ASSERT_TRUE(forecast.window == 0 && forecast.records.empty()) << i;
  }
}

TEST(ReadPattern, ForeseesEachEvenlySpacedRecordOnceThoughTheKernelRoundsToPages) {
  constexpr uint64_t length = 47008;
  for (const uint64_t stride : {256 * kib, 4 * length, (3 * mib) + 1000}) {
    ReadPattern pattern;
    std::deque<ReadPattern::Record> foreseen;
    int covered = 0;
    for (uint64_t i = 0; i < 1000; ++i) {
      const uint64_t offset = round_down(12345 + (i * stride), block_size);
      const uint64_t end = round_up(12345 + (i * stride) + length, block_size);
      if (!foreseen.empty()) {
        const ReadPattern::Record record = foreseen.front();
        foreseen.pop_front();
        ASSERT_LE(record.end - record.offset, length + (4 * block_size));
        covered += int{record.offset <= offset && end <= record.end};
      }
      const auto forecast = pattern.advance(offset, end - offset, largest_window);
      foreseen.insert(foreseen.end(), forecast.records.begin(), forecast.records.end());
    }
    EXPECT_GE(covered, 980) << stride;
  }
}

pb::Entry entry(const std::string& name, uint64_t inode) {
  pb::Entry made;
  made.set_name(name);
  made.set_inode(inode);
  return made;
}

KnownNames names_of_partition(uint64_t entries) {
  pb::Partition partition;
  partition.set_last_hash(max_name_hash);
  partition.set_entries(entries);
  KnownNames names;
  names.set_partition(partition);
  return names;
}

TEST(KnownNames, KnowsAbsenceInAnEmptyDirectoryUntilANameIsForgotten) {
  KnownNames names = names_of_partition(0);
  EXPECT_EQ(names.find("a").value().inode, InodeId{});
  names.set(entry("a", 7));
  EXPECT_EQ(names.find("a").value().inode, InodeId{7});
  EXPECT_EQ(names.page(0).value().items.size(), 1U);
  names.forget("a");
  EXPECT_FALSE(names.find("a").has_value());
}

TEST(KnownNames, AFilterNeverDeniesANameAndDeniesNearlyAllOthers) {
  constexpr int count = 1000;
  KnownNames names = names_of_partition(count);
  const auto filter = names.note_absent();
  ASSERT_NE(filter, nullptr);
  for (int i = 0; i < count; ++i) filter->add(name_hash(fmt::format("old{}", i)));
  EXPECT_FALSE(names.find("absent").has_value());
  filter->whole = true;
  for (int i = 0; i < count; ++i) names.set(entry(fmt::format("new{}", i), 1 + i));
  names.shrink();

  int denied = 0;
  for (int i = 0; i < count; ++i) {
    ASSERT_FALSE(names.find(fmt::format("old{}", i)).has_value());
    ASSERT_FALSE(names.find(fmt::format("new{}", i)).has_value());
    denied += names.find(fmt::format("absent{}", i)).has_value() ? 1 : 0;
  }
  EXPECT_GT(denied, count * 99 / 100);
}

TEST(Jobs, AreFoundInSlurmsCgroupsAndEnvironmentsOnly) {
  using namespace std::string_view_literals;
  EXPECT_EQ(job_in_cgroups("0::/system.slice/slurmstepd.scope/job_42/step_0/user\n"),
            slurm_job(42));
  EXPECT_EQ(job_in_cgroups("5:pids:/\n4:memory:/slurm_n1/uid_7/job_43\n"), slurm_job(43));
  EXPECT_FALSE(job_in_cgroups("1:cpu:/slurm/system\n0::/ci/job_44/slurm/job_x\n"));
  EXPECT_EQ(job_in_environment("A=1\0SLURM_JOB_ID=45\0B=2\0"sv), slurm_job(45));
  EXPECT_FALSE(job_in_environment("MY_SLURM_JOB_ID=1\0SLURM_JOB_ID=\0SLURM_JOB_ID=4x\0"sv));
  EXPECT_FALSE(job_in_environment("SLURM_JOB_ID=4294967296"));
}

TEST(WriteShares, LeaveEachJobHalfOfWhatTheOthersHaveLeft) {
  WriteShares shares(64);
  for (const int share : {32, 16, 8}) {
    const JobId job = slurm_job(share);
    int taken = 0;
    for (; shares.has_room(job); ++taken) shares.take_off(job);
    EXPECT_EQ(taken, share);
  }
}

}  // namespace
}  // namespace weft::client
