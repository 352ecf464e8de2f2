#include "client/core/file/migration.h"

#include <gmock/gmock.h>

#include "common/proto/migration_methods.h"
#include "tests/sim/cluster.h"

namespace weft::sim {
namespace {

using testing::IsEmpty;
using File = Mount::File;

constexpr uint64_t file_size = 192 * kib;
const Name name{root_inode, "file"};

std::string pattern(uint64_t size, char first) {
  std::string bytes(size, '\0');
  for (size_t i = 0; i < size; ++i) bytes[i] = static_cast<char>(first + (i % 251));
  return bytes;
}

pb::LayoutSpec stripes_of(uint64_t stripe_size) {
  pb::LayoutSpec spec;
  auto& extent = *spec.add_extents();
  extent.set_stripe_size(stripe_size);
  extent.set_stripe_count(-1);
  return spec;
}

Task<Status> migrate(client::Client* client, InodeId inode, uint64_t stripe_size) {
  WEFT_CO_ASSIGN(client::FileRef file, co_await client->files.open(inode));
  const auto migration =
      std::make_shared<client::Migration>(*client, std::move(file), stripes_of(stripe_size));
  while (true) {
    WEFT_CO_ASSIGN(const auto progress, co_await migration->step(64 * kib));
    if (progress.state() != pb::MigrationProgress::COPYING) co_return {};
  }
}

Task<> answer(Task<Status> task, std::optional<int>* into) {
  const int code = errno_of(co_await task);
  if (Process::current()->alive()) *into = code;
}

// A synced file in 64 KiB stripes, which is still open.
File* add_file(Mount& mount) {
  File* file = must(mount.create(name, true));
  must(mount.write(file, 0, pattern(file_size, 'a')));
  must(mount.run(file->sync()));
  return file;
}

// Once dead clients' sessions have ended, the targets hold the file and nothing else.
void expect_only(Cluster& cluster, const std::string& content) {
  cluster.simulation().run_for(cluster.settings().session_timeout + 5s);
  cluster.settle();
  cluster.simulation().run_for(3s);  // For the servers' reports.
  Mount& fresh = cluster.mount();
  EXPECT_TRUE(must(fresh.content_of(name)) == content);
  EXPECT_EQ(must(fresh.used_bytes()), content.size());
  EXPECT_EQ(must(fresh.stat(must(fresh.lookup(name)))).allocated_bytes, content.size());
  EXPECT_THAT(cluster.audit().problems, IsEmpty());
}

enum class Fault : uint8_t { shard_crash, shard_power_cut, mover_crash, blackout };

// Says whether a migration has that many steps. After the last, the fault comes once it has ended.
bool run_trial(Fault fault, int fatal_step) {
  Cluster cluster(fatal_step + 1);
  Mount& mover = cluster.mount();
  File* file = add_file(mover);
  const InodeId inode = file->id();
  must(mover.close(file));
  cluster.simulation().run_for(2s);

  const auto strike = [&] {
    if (fault == Fault::shard_crash) cluster.shard(0).crash();
    if (fault == Fault::shard_power_cut) cluster.cut_power(0);
    if (fault == Fault::mover_crash) mover.process().crash();
    if (fault == Fault::blackout) cluster.cut_all_power();
  };
  int steps = 0;
  cluster.store(0).on_step = [&] {
    if (steps++ == fatal_step) strike();
  };
  std::optional<int> code;
  mover.process().spawn(answer(migrate(&mover.client(), inode, 128 * kib), &code));
  cluster.simulation().run_until([&] { return code || steps > fatal_step; });
  cluster.store(0).on_step = nullptr;
  const bool struck = steps > fatal_step;
  if (!struck) strike();
  cluster.simulation().run_for(100ms);
  cluster.restart();
  cluster.simulation().run_until([&] { return code || !mover.process().alive(); });

  expect_only(cluster, pattern(file_size, 'a'));
  if (mover.process().alive()) EXPECT_EQ(code, 0);
  if (code == 0) {
    const auto stored = must(cluster.mount().stat(inode));
    EXPECT_EQ(stored.inode->layout().extents(0).stripe_size(), 128 * kib);
  }
  return struck;
}

TEST(Migration, LosesAndLeaksNothingWhateverFailsAtAnyStep) {
  for (const Fault fault :
       {Fault::shard_crash, Fault::shard_power_cut, Fault::mover_crash, Fault::blackout}) {
    int step = 0;
    for (bool more = true; more; ++step) {
      SCOPED_TRACE(fmt::format("fault {} at step {}", raw(fault), step));
      more = run_trial(fault, step);
    }
    EXPECT_GT(step, 8);  // Before and after each of two writes and two syncs.
  }
}

TEST(Migration, DoesNotPassOffLostWritesAsHoles) {
  Cluster cluster(1);
  Mount& mount = cluster.mount();
  File* file = must(mount.create(name, true));
  must(mount.write(file, 0, pattern(file_size, 'a')));
  must(mount.run(file->publish()));
  for (auto& [disk, index, process] : cluster.servers()) {
    process->crash();
    disk->drop_unsynced();
    index->drop_unsynced();
  }
  cluster.restart();
  EXPECT_EQ(errno_of(mount.run(migrate(&mount.client(), file->id(), 128 * kib))), EIO);
  EXPECT_EQ(errno_of(mount.run(file->sync())), EIO);
}

Task<Status> finish_after_next_write(client::Client* client, client::FileRef file) {
  pb::StartMigrationRequest start;
  start.set_inode(raw(file->id()));
  start.set_token(client->session.new_token());
  *start.mutable_layout() = stripes_of(128 * kib);
  WEFT_CO_ASSIGN(const auto started,
                 co_await client->session.call(method::start_migration, ShardId{0}, start));
  pb::FinishMigrationRequest finish;
  finish.set_inode(start.inode());
  finish.set_token(start.token());
  finish.set_from_data_id(started.from().data_id());
  finish.set_from_data_version(started.from().data_version());
  finish.set_last_token(client->session.new_token());

  file->hold().stop_writing();  // As when the request has timed out.
  WEFT_CO_TRY(co_await write_to(file, std::nullopt, "late"));
  co_return co_await status_of(client->mutations.send(method::finish_migration, finish));
}

TEST(Migration, ASwapThatArrivesAfterItsClientWentBackToWritingIsRefused) {
  Cluster cluster(1);
  Mount& mount = cluster.mount();
  File* file = add_file(mount);
  EXPECT_EQ(errno_of(mount.run(finish_after_next_write(&mount.client(), file->shared_from_this()))),
            ECANCELED);
  must(mount.close(file));
  EXPECT_TRUE(must(mount.content_of(name)) == pattern(file_size, 'a') + "late");
}

struct Race {
  explicit Race(uint64_t seed) : random(seed) {}

  SeededRandom random;
  std::string content = pattern(file_size, 'a');
  bool over = false;
  int migrated = 0;
  int cancelled = 0;
};

Task<Status> keep_migrating(client::Client* client, InodeId inode, Race* race) {
  for (uint64_t turn = 0; !race->over; ++turn) {
    const Status done = co_await migrate(client, inode, (1 + (turn % 3)) * 64 * kib);
    if (!done.failed_with(ECANCELED)) WEFT_CO_TRY(done);
    ++(done ? race->migrated : race->cancelled);
    co_await sleep_for(race->random.between(1ms, 600ms));
  }
  co_return {};
}

// Writes in one half of the file, and reads that half back.
Task<Status> use_half(client::FileRef file, uint64_t start, Race* race) {
  constexpr uint64_t half = file_size / 2;
  for (int round = 0; round < 12; ++round) {
    const std::string bytes = pattern(1 + race->random.below(half), static_cast<char>(round));
    const uint64_t offset = start + race->random.below(half - bytes.size() + 1);
    WEFT_CO_TRY(co_await write_to(file, offset, bytes));
    race->content.replace(offset, bytes.size(), bytes);
    co_await sleep_for(race->random.between(0ms, 1500ms));
    WEFT_CO_ASSIGN(const std::string seen, co_await read_all(file));
    EXPECT_TRUE(seen.substr(start, half) == race->content.substr(start, half));
    WEFT_CO_ASSIGN(const uint64_t hole, co_await file->seek(start, true));
    EXPECT_EQ(hole, file_size);
  }
  co_return co_await file->sync();
}

TEST(Migration, RacesWithWritersAndAnotherMigrationWithoutLosingAWrite) {
  int migrated = 0;
  int cancelled = 0;
  for (const uint64_t seed : seeds(3)) {
    SCOPED_TRACE(replay_hint(seed));
    Race race(seed);
    Cluster cluster(seed);
    const std::array mounts{&cluster.mount(), &cluster.mount()};
    const InodeId inode = add_file(*mounts[0])->id();
    cluster.make_network_lossy();
    std::array<std::optional<int>, 2> users;
    std::array<std::optional<int>, 2> movers;
    for (size_t i = 0; i < mounts.size(); ++i) {
      Mount& mount = *mounts[i];
      File* file = must(mount.open(inode));
      mount.process().spawn(
          answer(use_half(file->shared_from_this(), i * file_size / 2, &race), &users[i]));
      mount.process().spawn(answer(keep_migrating(&mount.client(), inode, &race), &movers[i]));
    }
    cluster.simulation().run_until([&] { return users[0] && users[1]; });
    race.over = true;
    cluster.simulation().run_until([&] { return movers[0] && movers[1]; });
    EXPECT_THAT(users, testing::Each(0));
    EXPECT_THAT(movers, testing::Each(0));
    expect_only(cluster, race.content);
    migrated += race.migrated;
    cancelled += race.cancelled;
  }
  EXPECT_GT(migrated, 0);
  EXPECT_GT(cancelled, 0);
}

}  // namespace
}  // namespace weft::sim
