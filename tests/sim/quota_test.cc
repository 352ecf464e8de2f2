#include <sys/stat.h>

#include <gmock/gmock.h>

#include "common/proto/quota_methods.h"
#include "tests/sim/cluster.h"
#include "tools/sim/services.h"

namespace weft::sim {
namespace {

using testing::IsEmpty;
using File = Mount::File;

InodeId make_directory(Mount& mount, Name name, uint32_t shard, int partitions = 1) {
  return must(mount.perform(
      {.kind = Kind::mkdir, .name = std::move(name), .shard = shard, .partitions = partitions}));
}

Result<AccountId> start_project(Mount& mount, InodeId top, uint64_t bytes, uint64_t files) {
  pb::SetQuotaRequest request;
  request.set_directory(raw(top));
  request.set_bytes(bytes);
  request.set_files(files);
  WEFT_ASSIGN(const pb::Standing standing,
              mount.run(mount.client().cluster.call(method::set_quota, registry_shard, request)));
  return AccountId{standing.account()};
}

// A project with a directory on each shard.
struct Project {
  Project(Cluster& cluster, Mount& mount, uint64_t bytes, uint64_t files) {
    const InodeId top = make_directory(mount, {root_inode, "project"}, 1);
    for (uint32_t shard = 0; shard < Cluster::shard_count; ++shard) {
      directories.push_back(make_directory(mount, {top, std::to_string(shard)}, shard));
    }
    account = must(start_project(mount, top, bytes, files));
    cluster.simulation().run_for(3s);
  }

  [[nodiscard]] pb::Amount used(Mount& mount) const {
    return must(mount.run(mount.client().quotas.exact_standing(account))).used();
  }

  AccountId account{};
  std::vector<InodeId> directories;
};

// Returns once the registry has heard of it.
void store_a_mebibyte(Cluster& cluster, Mount& mount, InodeId directory) {
  File* full = must(mount.create({directory, "full"}, true));
  must(mount.write(full, 0, std::string(mib, 'x')));
  must(mount.close(full));
  cluster.simulation().run_for(2s);
}

struct Tally {
  int running = 0;
  uint64_t accepted = 0;
  std::vector<int> errors;
};

// Writes file after file, of random sizes and on every shard, until something fails.
Task<Status> fill(client::Client* client, std::vector<InodeId> directories, uint64_t* accepted) {
  constexpr uint64_t piece = 256 * kib;
  while (true) {
    WEFT_CO_ASSIGN(pb::CreateRequest request,
                   co_await client->mutations.draft(directories[random_u64() % directories.size()],
                                                    std::to_string(random_u64()), {}, S_IFREG));
    WEFT_CO_ASSIGN(const auto made, co_await client->mutations.create(std::move(request), true));
    Status written;
    for (uint64_t at = 0, end = piece * (1 + (random_u64() % 16)); written && at < end;
         at += piece) {
      written = co_await write_to(made.file, at, std::string(piece, 'x'));
      if (written) *accepted += piece;
    }
    WEFT_CO_TRY(co_await made.file->publish());
    WEFT_CO_TRY(written);
  }
}

Task<Status> breed(client::Client* client, std::vector<InodeId> directories, uint64_t* accepted) {
  for (;; ++*accepted) {
    WEFT_CO_TRY(co_await perform(
        client,
        {.kind = random_u64() % 4 == 0 ? Kind::mkdir : Kind::create,
         .name = {directories[random_u64() % directories.size()], std::to_string(random_u64())},
         .shard = static_cast<uint32_t>(random_u64() % Cluster::shard_count)}));
  }
}

Task<> count_end(Task<Status> job, Tally* tally) {
  tally->errors.push_back(errno_of(co_await job));
  --tally->running;
}

// Runs two of the job on each of two new nodes, to their ends.
Tally race(Cluster& cluster, const Project& project, decltype(fill)* job) {
  Tally tally;
  for (Mount* node : {&cluster.mount(), &cluster.mount()}) {
    for (int i = 0; i < 2; ++i) {
      ++tally.running;
      node->process().spawn(
          count_end(job(&node->client(), project.directories, &tally.accepted), &tally));
    }
  }
  WEFT_ASSERT(cluster.simulation().run_until([&] { return tally.running == 0; }));
  EXPECT_THAT(tally.errors, testing::Each(EDQUOT));
  return tally;
}

TEST(Quotas, TwoNodesStopWithinAStepEachAndOneMoreAndLoseNoAcceptedByte) {
  constexpr uint64_t limit = 16 * mib;
  for (const uint64_t seed : seeds(3)) {
    SCOPED_TRACE(replay_hint(seed));
    Cluster cluster(seed);
    Mount& admin = cluster.mount(Key());
    const Project project(cluster, admin, limit, 0);
    if (seed % 2 == 0) cluster.make_network_lossy();
    const Tally tally = race(cluster, project, fill);
    EXPECT_EQ(project.used(admin).bytes(), tally.accepted);
    EXPECT_GE(tally.accepted, limit - byte_step(limit));
    EXPECT_LE(tally.accepted, limit + (3 * byte_step(limit)));
  }
}

TEST(Quotas, RacingCreatesStopWithinAStepAndOneForEachShardAndCaller) {
  constexpr uint64_t limit = 300;
  for (const uint64_t seed : seeds(3)) {
    SCOPED_TRACE(replay_hint(seed));
    Cluster cluster(seed);
    Mount& admin = cluster.mount(Key());
    const Project project(cluster, admin, 0, limit);
    if (seed % 2 == 0) cluster.make_network_lossy();
    const uint64_t files = race(cluster, project, breed).accepted + 1 + project.directories.size();
    EXPECT_EQ(project.used(admin).files(), files);
    EXPECT_GE(files, limit);
    EXPECT_LE(files, limit + file_step(limit) + Cluster::shard_count + 4);
  }
}

TEST(Quotas, TheShareOfAShardThatIsDownStillCountsAfterTheRegistryRestarts) {
  Cluster cluster(1);
  Mount& mount = cluster.mount(Key());
  const Project project(cluster, mount, mib, 0);
  store_a_mebibyte(cluster, mount, project.directories[2]);
  for (uint32_t shard = 0; shard < Cluster::shard_count; ++shard) cluster.shard(shard).crash();
  cluster.restart("shard2");
  File* more = must(mount.create({project.directories[1], "more"}, true));
  EXPECT_EQ(errno_of(mount.write(more, 0, "x")), EDQUOT);
}

TEST(Quotas, WithoutTheRegistryOnlyLimitedAccountsStall) {
  Cluster cluster(1);
  Mount& mount = cluster.mount(Key());
  const InodeId plain = make_directory(mount, {root_inode, "plain"}, 1);
  const Project project(cluster, mount, 0, 100);
  cluster.shard(0).crash();
  cluster.shard(1).crash();
  cluster.restart("shard0");
  const Operation limited{.kind = Kind::create, .name = {project.directories[1], "file"}};
  EXPECT_EQ(errno_of(mount.perform({.kind = Kind::create, .name = {plain, "file"}})), 0);
  EXPECT_EQ(errno_of(mount.perform(limited)), ETIMEDOUT);
  cluster.restart();
  EXPECT_EQ(errno_of(mount.perform(limited)), 0);
}

TEST(Quotas, ANewShardMakesNoFileUntilItKnowsTheLimits) {
  MemoryStore store;
  Cluster cluster(1);
  Mount& mount = cluster.mount(Key());
  const Project project(cluster, mount, mib, 0);
  cluster.shard(0).crash();
  constexpr uint32_t added = Cluster::shard_count;
  run_shard(cluster.simulation().start("added"), cluster.settings(), added, ShardId{added}, store);
  cluster.simulation().run_for(3s);
  const InodeId directory = make_directory(mount, {project.directories[1], "new"}, added);
  ASSERT_EQ(errno_of(mount.create({directory, "early"}, true)), ETIMEDOUT);

  cluster.restart();
  File* file = must(mount.create({directory, "file"}, true));
  EXPECT_EQ(errno_of(mount.write(file, 0, std::string(mib + 1, 'x'))), EDQUOT);
}

TEST(Quotas, AShareStillCountsAfterALiftThatItsShardNeverSaw) {
  Cluster cluster(1);
  Mount& mount = cluster.mount(Key());
  const Project project(cluster, mount, mib, 0);
  store_a_mebibyte(cluster, mount, project.directories[2]);
  const InodeId top = must(mount.lookup({root_inode, "project"}));
  for (const uint64_t limit : {uint64_t{0}, mib}) must(start_project(mount, top, limit, 0));
  cluster.simulation().run_for(3s);
  File* more = must(mount.create({project.directories[1], "more"}, true));
  EXPECT_EQ(errno_of(mount.write(more, 0, "x")), EDQUOT);
}

TEST(Quotas, BlocksWhosePublishAPowerCutTookAreChargedAgain) {
  Cluster cluster(1);
  Mount& mount = cluster.mount(Key());
  const Project project(cluster, mount, gib, 0);
  const InodeId inode =
      must(mount.perform({.kind = Kind::create, .name = {project.directories[1], "file"}}));
  cluster.simulation().run_for(10s);  // Its first mark has gone, for good.
  File* file = must(mount.open(inode));
  must(mount.write(file, 0, std::string(mib, 'x')));
  must(mount.run(file->publish()));
  cluster.cut_power(1);
  cluster.restart();
  cluster.simulation().run_for(10s);
  EXPECT_EQ(project.used(mount).bytes(), mib);
}

// As libweft does under a grant: the mount hears of it only from a receipt.
Task<Status> write_past_the_mount(client::Client* client, client::FileRef file, uint64_t size) {
  WEFT_CO_TRY(co_await file->grant_writing({}));
  client::WriteBehind writer(client->targets, client->session, [] { return nullptr; });
  const std::string bytes(size, 'x');
  WEFT_CO_TRY(co_await writer.add(file->inode(), 0, {.view = bytes}));
  co_await writer.drain();
  co_return {};
}

TEST(Quotas, AWriterThatDiesAfterItsHoldWasRecalledIsChargedToo) {
  Cluster cluster(1);
  Mount& admin = cluster.mount(Key());
  Mount& doomed = cluster.mount();
  const Project project(cluster, admin, gib, 0);
  File* file = must(doomed.create({project.directories[1], "file"}, true));
  must(doomed.run(write_past_the_mount(&doomed.client(), file->shared_from_this(), mib)));
  File* appended = must(admin.open(file->id()));
  must(admin.write(appended, std::nullopt, "x"));
  must(admin.close(appended));
  doomed.process().crash();
  ASSERT_EQ(project.used(admin).bytes(), 0);
  cluster.simulation().run_for(cluster.settings().session_timeout + 5s);
  EXPECT_EQ(project.used(admin).bytes(), mib);
}

class DeadWriter : public testing::TestWithParam<bool> {};

TEST_P(DeadWriter, IsChargedForWhatReachedTheTargetsUnpublished) {
  Cluster cluster(1);
  Mount& admin = cluster.mount(Key());
  Mount& doomed = cluster.mount();
  const Project project(cluster, admin, gib, 0);
  must(admin.perform({.kind = Kind::create, .name = {project.directories[1], "old"}}));
  for (File* file : {must(doomed.open(must(doomed.lookup({project.directories[1], "old"})))),
                     must(doomed.create({project.directories[2], "new"}, true))}) {
    must(doomed.write(file, 0, std::string(mib, 'x')));
  }
  cluster.simulation().run_for(100ms);
  doomed.process().crash();
  ASSERT_EQ(project.used(admin).bytes(), 0);
  if (const bool shards_die_too = GetParam(); shards_die_too) {
    for (uint32_t shard = 0; shard < Cluster::shard_count; ++shard) cluster.shard(shard).crash();
    cluster.restart();
  }
  cluster.simulation().run_for(cluster.settings().session_timeout + 5s);
  EXPECT_EQ(project.used(admin).bytes(), 2 * mib);
  EXPECT_EQ(must(admin.used_bytes()), 2 * mib);
  EXPECT_THAT(cluster.audit().problems, IsEmpty());
}

INSTANTIATE_TEST_SUITE_P(Quotas, DeadWriter, testing::Bool());

// Moves names about in the tree, and adds to it, whatever comes of each attempt.
Task<> stir(client::Client* client, std::vector<InodeId> directories, Tally* tally) {
  const auto any_name = [&] {
    return Name{directories[random_u64() % directories.size()], std::to_string(random_u64() % 8)};
  };
  constexpr std::array kinds{Kind::create, Kind::mkdir, Kind::rename, Kind::exchange};
  for (int i = 0; i < 60; ++i) {
    const Operation operation{
        .kind = kinds[random_u64() % kinds.size()], .name = any_name(), .to = any_name()};
    const int error = errno_of(co_await perform(client, operation));
    const bool stays_put = operation.kind == Kind::create || operation.kind == Kind::mkdir ||
                           operation.name.directory == operation.to.directory;
    if (stays_put) tally->errors.push_back(error);
  }
  --tally->running;
}

TEST(Quotas, ANewProjectReachesItsWholeTreeThroughRenamesSplitsAndCrashes) {
  for (const uint64_t seed : seeds(8)) {
    SCOPED_TRACE(replay_hint(seed));
    Cluster cluster(seed, {.split_entries = 5});
    SeededRandom random(seed);
    Mount& admin = cluster.mount(Key());
    std::vector directories{make_directory(admin, {root_inode, "top"}, seed % 3)};
    for (int i = 0; i < 40; ++i) {
      const Name name{directories[random.below(directories.size())],
                      std::to_string(random.below(8))};
      const auto made = admin.perform({.kind = i % 4 == 0 ? Kind::mkdir : Kind::create,
                                       .name = name,
                                       .shard = static_cast<uint32_t>(random.below(3))});
      if (made && i % 4 == 0) directories.push_back(*made);
    }
    Tally tally{.running = 2};
    for (Mount* node : {&cluster.mount(), &cluster.mount()}) {
      node->process().spawn(stir(&node->client(), directories, &tally));
    }
    const AccountId account = must(start_project(admin, directories[0], 0, 0));
    if (seed % 2 == 0) {
      cluster.simulation().run_for(Duration(random.below(Duration(10ms).count())));
      cluster.cut_power(random.below(Cluster::shard_count));
      cluster.restart();
    }
    ASSERT_TRUE(cluster.simulation().run_until([&] { return tally.running == 0; }));
    cluster.settle();

    EXPECT_THAT(tally.errors, testing::Each(testing::Ne(EXDEV)));
    const Audit audit = cluster.audit();
    EXPECT_THAT(audit.problems, IsEmpty());
    EXPECT_EQ(must(admin.run(admin.client().quotas.exact_standing(account))).used().files(),
              audit.names.size());
  }
}

}  // namespace
}  // namespace weft::sim
