#include "tests/sim/cluster.h"

#include <sys/stat.h>

#include <gmock/gmock.h>

namespace weft::sim {
namespace {

using testing::IsEmpty;
using File = Mount::File;

std::string random_bytes(SeededRandom& random, size_t length) {
  std::string bytes(length, '\0');
  for (char& byte : bytes) byte = static_cast<char>(random.next());
  return bytes;
}

// Checks all that it reads, and gives the hash of its trace.
uint64_t run_mixed_workload(uint64_t seed) {
  Cluster cluster(seed, {.split_entries = 4});
  cluster.make_network_lossy();
  Mount& writer = cluster.mount();
  Mount& reader = cluster.mount();
  SeededRandom random(0);  // The same work under every seed, so that only the schedule differs.
  std::vector<InodeId> directories;
  for (uint32_t shard = 0; shard < Cluster::shard_count; ++shard) {
    const Name name{root_inode, std::to_string(shard)};
    directories.push_back(
        must(writer.perform({.kind = Kind::mkdir, .name = name, .shard = shard})));
  }
  const auto anywhere = [&](std::string text) {
    return Name{directories[random.below(directories.size())], std::move(text)};
  };

  std::map<Name, std::string> kept;
  for (int i = 0; i < 24; ++i) {
    const Name name = anywhere(fmt::format("draft{}", i));
    const std::string content = random_bytes(random, 1 + random.below(i % 3 == 0 ? 4000 : 400'000));
    File* file = must(writer.create(name, i % 2 == 0));
    for (size_t at = 0; at < content.size(); at += 47'008) {
      must(writer.write(file, at, content.substr(at, 47'008)));
    }
    if (i % 4 < 2) must(writer.run(file->sync()));
    must(writer.close(file));
    EXPECT_TRUE(must(reader.content_of(name)) == content) << name;

    const Name to = anywhere(fmt::format("final{}", random.below(10)));
    must(writer.perform({.kind = Kind::rename, .name = name, .to = to}));
    EXPECT_EQ(errno_of(reader.lookup(name)), ENOENT);
    kept[to] = content;
    if (i % 5 == 0) {
      must(reader.perform({.kind = Kind::unlink, .name = to}));
      EXPECT_EQ(errno_of(writer.lookup(to)), ENOENT);
      kept.erase(to);
    }
  }
  for (const auto& [name, content] : kept) {
    EXPECT_TRUE(must(reader.content_of(name)) == content) << name;
  }
  cluster.settle();
  EXPECT_THAT(cluster.audit().problems, IsEmpty());
  EXPECT_EQ(cluster.audit().names.size(), directories.size() + kept.size());
  return cluster.simulation().trace_hash();
}

TEST(WholeCluster, SameSeedGivesSameTraceAndAnotherSeedAnother) {
  for (const uint64_t seed : seeds(2)) {
    SCOPED_TRACE(replay_hint(seed));
    const uint64_t trace = run_mixed_workload(seed);
    EXPECT_EQ(run_mixed_workload(seed), trace);
    EXPECT_NE(run_mixed_workload(~seed), trace);
  }
}

// What racing clients know in common, and what their answers say of the number of names.
struct Race {
  explicit Race(uint64_t seed) : random(seed) {}

  Name any_name() {
    return {any_of(directories), std::string(1, static_cast<char>('a' + random.below(4)))};
  }
  InodeId any_of(const std::vector<InodeId>& inodes) { return inodes[random.below(inodes.size())]; }

  void count(Kind kind, int code) {
    const bool undecided = code == EIO || code == ETIMEDOUT;
    if (code != 0 && !undecided) return;
    ++(undecided ? timeouts : successes);
    const int sure = undecided ? 0 : 1;
    if (kind == Kind::create || kind == Kind::mkdir || kind == Kind::link) {
      least_names += sure;
      ++most_names;
    } else if (kind == Kind::unlink || kind == Kind::rmdir) {
      --least_names;
      most_names -= sure;
    } else if (kind == Kind::rename) {
      --least_names;
    }
  }

  SeededRandom random;
  std::vector<InodeId> directories{root_inode};
  std::vector<InodeId> files{root_inode};  // Linking a directory must fail.
  bool replaces = random.chance(0.5);      // Without that, the number of names is known exactly.
  int least_names = 0;
  int most_names = 0;
  int successes = 0;
  int timeouts = 0;
  int running = 0;
};

Task<> keep_racing(client::Client* client, Race* race) {
  ++race->running;
  for (int i = 0; i < 100; ++i) {
    Operation operation{.kind = static_cast<Kind>(race->random.below(raw(Kind::exchange) + 1)),
                        .name = race->any_name(),
                        .to = race->any_name(),
                        .inode = race->any_of(race->files),
                        .shard = static_cast<uint32_t>(race->random.below(Cluster::shard_count)),
                        .partitions = race->random.chance(0.2) ? -1 : 1};
    if (operation.kind == Kind::rename && !race->replaces) operation.kind = Kind::rename_no_replace;
    const Result<InodeId> made = co_await perform(client, operation);
    race->count(operation.kind, errno_of(made));
    if (!made || *made == InodeId{}) continue;
    // Few enough to collide.
    auto& known = operation.kind == Kind::mkdir ? race->directories : race->files;
    if (known.size() == 5) known.erase(known.begin() + 1);
    known.push_back(*made);
  }
  --race->running;
}

// Gives the number of crashes.
int run_race(uint64_t seed, bool power_cuts) {
  Race race(seed);
  Cluster cluster(seed, {.split_entries = 2});
  const std::array mounts{&cluster.mount(), &cluster.mount(), &cluster.mount()};
  cluster.make_network_lossy();
  int crashes = 0;
  for (uint32_t shard = 0; shard < Cluster::shard_count; ++shard) {
    cluster.store(shard).on_step = [&, shard] {
      if (race.running > 0 && race.random.chance(0.005)) cluster.shard(shard).crash();
    };
  }
  for (const Mount* mount : mounts) mount->process().spawn(keep_racing(&mount->client(), &race));
  const Instant end = cluster.simulation().now() + 60min;
  do {
    cluster.simulation().run_for(race.random.between(1ms, 2s));
    for (uint32_t shard = 0; shard < Cluster::shard_count; ++shard) {
      if (cluster.shard(shard).alive()) continue;
      ++crashes;
      if (power_cuts) cluster.store(shard).memory.power_cut(race.random.next());
    }
    cluster.restart();
  } while (race.running > 0 && cluster.simulation().now() < end);
  EXPECT_EQ(std::exchange(race.running, 0), 0) << "clients are stuck";
  cluster.network().faults() = {};
  cluster.simulation().run_for(cluster.settings().lease);
  cluster.settle();

  const Audit audit = cluster.audit();
  EXPECT_THAT(audit.problems, IsEmpty());
  for (Mount* mount : mounts) EXPECT_EQ(must(mount->walk()), audit.names);
  EXPECT_GT(race.successes, 10);
  EXPECT_EQ(race.timeouts, 0) << "shards restart at once, so no call should reach its deadline";
  if (power_cuts) return crashes;
  EXPECT_GE(std::ssize(audit.names), race.least_names);
  EXPECT_LE(std::ssize(audit.names), race.most_names);
  return crashes;
}

TEST(RacingClients, LoseAndRepeatNothingUnderCrashesAndLoss) {
  int crashes = 0;
  for (const uint64_t seed : seeds(100)) {
    SCOPED_TRACE(replay_hint(seed));
    crashes += run_race(seed, false);
  }
  EXPECT_GT(crashes, 0);
}

TEST(RacingClients, LeaveASoundTreeUnderPowerCutsAndLoss) {
  int crashes = 0;
  for (const uint64_t seed : seeds(100)) {
    SCOPED_TRACE(replay_hint(seed));
    crashes += run_race(seed, true);
  }
  EXPECT_GT(crashes, 0);
}

class TwoClients : public testing::TestWithParam<uint64_t> {
 protected:
  void restart_shard() {
    cluster_.shard(0).crash();
    cluster_.restart();
  }
  void cut_off(const Mount& mount) { cluster_.network().isolate(mount.process().name()); }
  void wait(Duration duration) { cluster_.simulation().run_for(duration); }

  // `other_` changes what `one_` has cached, each time after a disturbance.
  void expect_fresh_after(const std::function<void()>& disturb) {
    const auto prepare = [&] {
      wait(10s);  // A directory under contention gets no lease.
      std::ignore = one_.lookup(name_);
      const auto cached = one_.client().metadata.route(root_inode, 0);
      EXPECT_TRUE(one_.process().enter(
          [&] { return one_.client().cache.find(cached, root_inode, name_.text).has_value(); }));
      disturb();
    };
    prepare();
    const InodeId inode = must(other_.perform({.kind = Kind::create, .name = name_}));
    cluster_.network().heal();
    EXPECT_EQ(one_.lookup(name_).value_or(InodeId{}), inode);

    prepare();
    must(other_.chmod(inode, 0600));
    cluster_.network().heal();
    EXPECT_EQ(must(one_.stat(inode)).inode->mode() & ALLPERMS, 0600U);

    prepare();
    must(other_.perform({.kind = Kind::unlink, .name = name_}));
    cluster_.network().heal();
    EXPECT_EQ(errno_of(one_.lookup(name_)), ENOENT);
  }

  testing::ScopedTrace hint_{__FILE__, __LINE__, replay_hint(GetParam())};
  Cluster cluster_{GetParam()};
  Mount& one_ = cluster_.mount();
  Mount& other_ = cluster_.mount();
  Name name_{root_inode, "file"};
  SeededRandom random_{GetParam()};
  std::string bytes_ = random_bytes(random_, 300'000);
};

INSTANTIATE_TEST_SUITE_P(, TwoClients, testing::ValuesIn(seeds(2)),
                         testing::PrintToStringParamName());

TEST_P(TwoClients, CachesAreFreshAfterAChange) {
  expect_fresh_after([] {});
}

TEST_P(TwoClients, CachesAreFreshWhenTheHolderWasCutOff) {
  expect_fresh_after([&] { cut_off(one_); });
}

TEST_P(TwoClients, CachesAreFreshWhenTheShardRestartedUnseen) {
  expect_fresh_after([&] {
    cut_off(one_);
    restart_shard();
  });
}

Task<> note_errno(Task<Result<InodeId>> task, std::optional<int>* into) {
  *into = errno_of(co_await task);
}

TEST_P(TwoClients, ARetriedMkdirSucceedsThoughItsDirectoryIsAlreadyGone) {
  must(one_.stat(root_inode));
  cluster_.network().set_filter([&](const Address&, const Address& to, std::string_view) {
    return to != one_.process().name();
  });
  std::optional<int> code;
  one_.process().spawn(
      note_errno(perform(&one_.client(), {.kind = Kind::mkdir, .name = name_}), &code));
  wait(100ms);
  must(other_.perform({.kind = Kind::rmdir, .name = name_}));
  restart_shard();
  // The shard frees nothing until it hears from every client, so the retry must come after that.
  cluster_.network().set_filter([&](const Address& from, const Address&, std::string_view bytes) {
    return from != one_.process().name() || !bytes.contains(name_.text);
  });
  cluster_.settle();
  cluster_.network().set_filter(nullptr);
  ASSERT_TRUE(cluster_.simulation().run_until([&] { return code.has_value(); }));
  EXPECT_EQ(code, 0);
  EXPECT_THAT(cluster_.audit().names, IsEmpty());
}

TEST_P(TwoClients, LocksAndBufferedWritesSurviveAShardRestart) {
  File* held = must(one_.create(name_, true));
  File* wanted = must(other_.open(held->id()));
  must(one_.try_lock(held));
  must(one_.write(held, std::nullopt, bytes_));
  restart_shard();
  EXPECT_EQ(errno_of(other_.try_lock(wanted)), EAGAIN);
  must(other_.write(wanted, std::nullopt, "tail"));
  must(other_.run(wanted->publish()));
  must(one_.unlock(held));
  must(one_.close(held));
  EXPECT_EQ(errno_of(other_.try_lock(wanted)), 0);
  EXPECT_TRUE(must(other_.read(wanted)) == bytes_ + "tail");
}

TEST_P(TwoClients, ASilentClientLosesItsLockAndItsLateWritesAreFenced) {
  File* held = must(one_.create(name_, true));
  File* wanted = must(other_.open(held->id()));
  must(one_.try_lock(held));
  cut_off(one_);
  must(one_.write(held, 0, std::string(bytes_.size(), 'x')));
  wait(cluster_.settings().session_timeout + 2s);
  must(other_.try_lock(wanted));
  must(other_.write(wanted, 0, bytes_));
  must(other_.run(wanted->sync()));

  // The targets hear of it before it can learn from a shard that its session is over.
  cluster_.network().heal();
  for (uint32_t shard = 0; shard < Cluster::shard_count; ++shard) {
    cluster_.network().partition(one_.process().name(), cluster_.shard(shard).name());
  }
  wait(10s);
  cluster_.network().heal();
  EXPECT_EQ(errno_of(one_.close(held)), EIO);
  EXPECT_TRUE(must(cluster_.mount().content_of(name_)) == bytes_);
}

constexpr size_t record_size = 700;
constexpr size_t records_each = 20;

Task<> append_records(client::FileRef file, char first, int* done) {
  for (size_t i = 0; i < records_each; ++i) {
    const std::string record(record_size, static_cast<char>(first + i));
    EXPECT_EQ(errno_of(co_await write_to(file, std::nullopt, record)), 0);
    co_await sleep_for(1ms * (random_u64() % 20));
  }
  EXPECT_EQ(errno_of(co_await file->publish()), 0);
  ++*done;
}

TEST_P(TwoClients, AppendsLandWholeAndOnceUnderLoss) {
  File* file = must(one_.create(name_, false));
  cluster_.make_network_lossy();
  int done = 0;
  one_.process().spawn(append_records(file->shared_from_this(), 'A', &done));
  file = must(other_.open(file->id()));
  other_.process().spawn(append_records(file->shared_from_this(), 'a', &done));
  ASSERT_TRUE(cluster_.simulation().run_until([&] { return done == 2; }));

  const std::string content = must(cluster_.mount().content_of(name_));
  ASSERT_EQ(content.size(), 2 * records_each * record_size);
  std::array next{'A', 'a'};
  for (size_t at = 0; at < content.size(); at += record_size) {
    const char expected = next[content[at] >= 'a' ? 1 : 0]++;
    ASSERT_EQ(content.substr(at, record_size), std::string(record_size, expected));
  }
}

TEST_P(TwoClients, SyncedBytesAndTheirNamesSurviveABlackout) {
  const Name small{root_inode, "small"};
  File* file = must(one_.create(name_, true));
  must(one_.write(file, 0, bytes_));
  must(one_.close(file));
  must(other_.run(must(other_.open(must(other_.lookup(name_))))->sync()));
  file = must(one_.create(small, false));
  must(one_.write(file, 0, "inline"));
  must(one_.run(file->sync()));

  cluster_.cut_all_power();
  cluster_.restart();
  Mount& reader = cluster_.mount();
  EXPECT_TRUE(must(reader.content_of(name_)) == bytes_);
  EXPECT_EQ(must(reader.content_of(small)), "inline");
}

TEST_P(TwoClients, SyncFailsForClosedBytesThatAPowerCutTook) {
  File* file = must(one_.create(name_, true));
  const InodeId inode = file->id();
  must(one_.write(file, 0, bytes_));
  must(one_.close(file));
  cluster_.sync_shards();
  cluster_.cut_all_power();
  cluster_.restart();
  Mount& reader = cluster_.mount();
  EXPECT_EQ(errno_of(reader.run(must(reader.open(inode))->sync())), EIO);
}

TEST_P(TwoClients, SyncFailsForPublishedWritesThatTheShardLost) {
  File* old_file = must(one_.create(name_, false));
  must(one_.write(old_file, 0, "synced"));
  must(one_.run(old_file->sync()));
  must(one_.write(old_file, 6, " and lost"));
  must(one_.run(old_file->publish()));
  File* new_file = must(one_.create({root_inode, "new"}, true));
  must(one_.write(new_file, 0, bytes_));
  must(one_.run(new_file->publish()));

  cluster_.cut_power(0);
  cluster_.restart();
  EXPECT_EQ(errno_of(one_.run(old_file->sync())), EIO);
  EXPECT_EQ(errno_of(one_.run(new_file->sync())), EIO);
  EXPECT_EQ(must(one_.read(must(one_.open(old_file->id())))), "synced");
  EXPECT_EQ(must(other_.content_of(name_)), "synced");
}

TEST_P(TwoClients, DeletedDataIsFreedOnlyOnceItIsClosedEverywhere) {
  const uint64_t empty = must(one_.used_bytes());
  File* file = must(one_.create(name_, true));
  must(one_.write(file, 0, bytes_));
  must(one_.close(file));
  file = must(other_.open(must(other_.lookup(name_))));
  must(one_.perform({.kind = Kind::unlink, .name = name_}));
  wait(10s);
  restart_shard();
  wait(1min);
  EXPECT_GE(must(one_.used_bytes()), empty + bytes_.size());
  EXPECT_TRUE(must(other_.read(file)) == bytes_);

  must(other_.close(file));
  cluster_.settle();
  wait(10s);
  EXPECT_THAT(cluster_.audit().problems, IsEmpty());
  EXPECT_EQ(must(one_.used_bytes()), empty);
}

}  // namespace
}  // namespace weft::sim
