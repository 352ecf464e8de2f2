// A cluster with two or three copies, under every kind of fault that the fakes have.

#include <gmock/gmock.h>

#include "common/runtime/fault_points.h"
#include "tests/sim/faults.h"

namespace weft::sim {
namespace {

using testing::IsEmpty;

constexpr int strikes = 3;

// Fewer cannot be expected to reach everything.
constexpr size_t seeds_for_coverage = 200;

void expect_whole(Cluster& cluster, Faults& faults) {
  cluster.settle();
  EXPECT_EQ(must(faults.scrub()), 0);
  cluster.simulation().run_for(100ms);
  EXPECT_THAT(cluster.audit().problems, IsEmpty());
  EXPECT_THAT(compare_copies(cluster), IsEmpty());
}

void run_seed(uint64_t seed) {
  Settings settings;
  settings.copies = seed % 4 == 0 ? 3 : 2;
  settings.rebuild_after = 6s;
  Cluster cluster(
      seed, settings,
      {.servers = static_cast<uint32_t>(settings.copies + (seed / 4 % 2)), .drift = 0.02});
  Jobs jobs(cluster);
  Faults faults(cluster, jobs);
  ASSERT_TRUE(faults.recover());

  for (int strike = 0; strike < strikes; ++strike) {
    faults.strike();
    ASSERT_TRUE(faults.recover()) << "the copies did not come in sync";
    ASSERT_THAT(jobs.problems(), IsEmpty());
  }
  ASSERT_TRUE(jobs.finish(30s)) << "the jobs made no progress";
  ASSERT_THAT(jobs.problems(), IsEmpty());

  if (seed % 3 == 0) {
    expect_whole(cluster, faults);
  } else if (seed % 3 == 1) {
    faults.cut_storage_power();
    cluster.restart();
    jobs.check_syncs_are_honest();
  } else {
    jobs.start_steps();
    cluster.simulation().run_for(1us * (seed * 997 % 8000));
    faults.cut_all_power();
    // One copy of everything is enough.
    cluster.restart(seed % 2 == 0 ? "storage0" : "shard0");
    jobs.check_synced_bytes_survive();
  }
  EXPECT_THAT(jobs.problems(), IsEmpty());
}

TEST(Copies, HideEveryFaultFromJobsAndKeepWhatWasSynced) {
  fault_point_visits = {};
  const std::vector<uint64_t> all = seeds(seeds_for_coverage);
  for (const uint64_t seed : all) {
    SCOPED_TRACE(replay_hint(seed));
    run_seed(seed);
  }
  for (size_t point = 0; point < fault_point_names.size(); ++point) {
    fmt::print("{:<26}{:>10}\n", fault_point_names[point], fault_point_visits[point]);
    EXPECT_TRUE(fault_point_visits[point] > 0 || all.size() < seeds_for_coverage)
        << fault_point_names[point];
  }
}

TEST(Copies, AReaderWithAnOldMapFindsTheCopyThatHasComeBack) {
  for (const Duration healing : {Duration(10ms), Duration(2s)}) {
    Cluster cluster(1, {.copies = 2});
    Mount& writer = cluster.mount();
    cluster.simulation().run_for(3s);
    const Name name{root_inode, "file"};
    const std::string content(256 * kib, 'a');
    Mount::File* file = must(writer.create(name, true));
    must(writer.write(file, 0, content));
    must(writer.run(file->sync()));
    must(writer.close(file));

    cluster.servers()[0].process->crash();
    cluster.simulation().run_for(2 * cluster.settings().failure_timeout);
    Mount& reader = cluster.mount();
    cluster.restart();
    cluster.simulation().run_for(healing);
    cluster.servers()[1].disk->before_call([](FakeDisk::Call call) {
      return call == FakeDisk::Call::read ? fail(EIO, "the drive is broken") : Status();
    });
    EXPECT_TRUE(reader.content_of(name).value_or("") == content) << in_seconds(healing);
  }
}

}  // namespace
}  // namespace weft::sim
