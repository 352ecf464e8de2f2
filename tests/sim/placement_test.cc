// Placement policies: each as a function, and then with the figures of a running cluster.
#include <gmock/gmock.h>

#include "meta/coordinator/load_table.h"
#include "meta/placement/policies.h"
#include "tests/sim/cluster.h"

namespace weft::sim {
namespace {

using meta::Figures;
using meta::Occasion;
using testing::Each;

struct Draw {
  uint32_t targets = 8;
  size_t stripes = 3;
  uint64_t files = 4;
  uint64_t seed = 0;
  uint32_t shard = 0;
};

// A word for each file, with a digit for each stripe's target.
std::string targets_by(std::string_view name, const Draw& draw, Figures figures = {}) {
  std::string words;
  for (uint64_t turn = 0; turn < draw.files; ++turn) {
    std::vector<TargetId> targets(draw.targets);
    for (uint32_t id = 0; id < draw.targets; ++id) targets[id] = TargetId{id};
    const std::vector<TargetId> offered = targets;
    Occasion occasion(ShardId{draw.shard}, turn, draw.seed, figures);
    must(meta::data_policy(name))->choose(targets, draw.stripes, occasion);
    EXPECT_TRUE(std::ranges::is_permutation(targets, offered)) << name;
    if (turn > 0) words += ' ';
    for (size_t i = 0; i < draw.stripes; ++i) words += std::to_string(raw(targets[i]));
  }
  return words;
}

// A digit for each directory, out of four shards. Shard 2 chooses.
std::string homes_by(std::string_view name, uint64_t count, uint64_t parent = 1,
                     Figures figures = {}) {
  std::string homes;
  for (uint64_t turn = 0; turn < count; ++turn) {
    const std::string text = std::to_string(turn);
    Occasion occasion(ShardId{2}, turn, 0, figures);
    homes += std::to_string(
        must(meta::directory_policy(name))->choose({InodeId{parent}, text, 4}, occasion));
  }
  return homes;
}

TEST(Policies, ChoicesAreTheSameInEveryBuild) {
  Figures figures;
  for (uint32_t id = 0; id < 8; ++id) {
    figures.free_bytes.set(TargetId{id}, (id + 1) * gib);
    figures.target_load.set(TargetId{id}, uint64_t{id} * 1000);
  }
  EXPECT_EQ(targets_by("", {.targets = 4}), "012 123 230 301");
  EXPECT_EQ(targets_by("random", {.seed = 7}), "306 346 371 761");
  EXPECT_EQ(targets_by("random", {.seed = 8}), "641 347 417 451");
  EXPECT_EQ(targets_by("random", {.seed = 7, .shard = 1}), "402 507 560 436");
  EXPECT_EQ(targets_by("free-space", {.seed = 7}, figures), "457 467 476 765");
  EXPECT_EQ(targets_by("least-of-two", {.seed = 7}, figures), "051 325 314 612");

  EXPECT_EQ(homes_by("", 6), "012301");
  EXPECT_EQ(homes_by("parent", 6), "222222");
  EXPECT_EQ(homes_by("hash", 12, 1), "032221133102");
  EXPECT_EQ(homes_by("hash", 12, 2), "300321323100");
}

TEST(Policies, WithoutFiguresEachUsesEveryTargetAndNoneTwiceInAnExtent) {
  for (const meta::DataPolicy& policy : meta::data_policies()) {
    for (uint32_t targets = 1; targets <= 4; ++targets) {
      for (size_t stripes = 1; stripes <= targets; ++stripes) {
        const std::string words =
            targets_by(policy.name, {.targets = targets, .stripes = stripes, .files = 64});
        for (uint32_t id = 0; id < targets; ++id) {
          EXPECT_TRUE(words.contains(std::to_string(id))) << policy.name << ": " << words;
        }
      }
    }
  }
}

TEST(Policies, FreeSpaceIsFilledInProportion) {
  Figures figures;
  figures.free_bytes.set(TargetId{0}, 0);
  figures.free_bytes.set(TargetId{1}, gib);
  figures.free_bytes.set(TargetId{2}, 3 * gib);
  const std::string words =
      targets_by("free-space", {.targets = 3, .stripes = 1, .files = 1000}, figures);
  EXPECT_LE(std::ranges::count(words, '0'), 2);
  EXPECT_NEAR(std::ranges::count(words, '1'), 250, 40);
}

TEST(Policies, ALoadThatIsNeverRenewedGivesTheIdlestOnlyAHeadStart) {
  Figures figures;
  figures.target_load.set(TargetId{0}, 0);
  figures.target_load.set(TargetId{1}, 8000);
  const std::string words =
      targets_by("least-of-two", {.targets = 2, .stripes = 1, .files = 1000}, figures);
  EXPECT_TRUE(words.starts_with("0 0 0 0 0 0 0 0"));
  EXPECT_EQ(std::ranges::count(words, '0'), 508);

  for (uint32_t id = 0; id < 4; ++id) figures.shard_load.set(ShardId{id}, id == 3 ? 0 : 3200);
  const std::string homes = homes_by("least-loaded", 1000, 1, figures);
  EXPECT_TRUE(homes.starts_with("33333333"));
  EXPECT_NEAR(std::ranges::count(homes, '3'), 258, 1);
}

TEST(LoadTable, GivesRatesInPagesAndForgetsTheSilent) {
  LoadTable table;
  const auto announce = [&table](uint64_t incarnation, uint64_t bytes, Duration at) {
    pb::ServiceReport report;
    for (int id = 0; id <= LoadTable::targets_per_page; ++id) {
      pb::TargetReport& target = *report.add_targets();
      target.set_id(id);
      target.set_incarnation(incarnation);
      target.set_traffic_bytes(bytes);
    }
    table.hear(report, Instant(at));
    return table.page(0, Instant(at)).targets(0).bytes_per_second();
  };
  EXPECT_EQ(announce(1, 5000, 1s), 0);
  EXPECT_EQ(announce(1, 9000, 3s), 1000);
  EXPECT_EQ(announce(1, 9000, 4s), 500);
  EXPECT_EQ(announce(2, 99000, 5s), 0);

  const pb::Loads last = table.page(table.page(0, Instant(5s)).next_target(), Instant(5s));
  EXPECT_EQ(last.targets_size(), 1);
  EXPECT_FALSE(last.has_next_target());
  EXPECT_EQ(table.page(0, Instant(20s)).targets_size(), 0);
}

class Placing : public testing::Test {
 protected:
  void choose(const char* data, const char* directories) {
    pb::LayoutSpec spec;
    spec.mutable_placement()->set_data(data);
    spec.mutable_placement()->set_directories(directories);
    must(node_.run(node_.client().mutations.set_layout(root_inode, spec)));
  }

  client::InodeRef make(uint32_t mode) {
    client::Mutations& mutations = node_.client().mutations;
    auto draft = must(node_.run(mutations.draft(root_inode, std::to_string(made_++), {}, mode)));
    return must(node_.run(mutations.create(std::move(draft)))).attributes.inode;
  }

  // Each new file's first.
  std::vector<uint32_t> next_targets(size_t count) {
    std::vector<uint32_t> targets(count);
    for (uint32_t& target : targets) {
      const GroupId group{make(S_IFREG | 0644)->layout().extents(0).groups(0)};
      target = raw(must(cluster_.map().primary_of(group)));
    }
    return targets;
  }

  Cluster cluster_{1};
  Mount& node_ = cluster_.mount();
  int made_ = 0;
};

TEST_F(Placing, FilesShunADriveThatIsNearlyFullUntilTheFiguresAreTooOld) {
  cluster_.servers().at(0).disk->set_capacity(300 * mib);
  cluster_.simulation().run_for(3s);
  choose("free-space", "");
  EXPECT_LE(std::ranges::count(next_targets(40), 0U), 1);

  cluster_.coordinator().crash();
  cluster_.simulation().run_for(15s);
  EXPECT_NEAR(std::ranges::count(next_targets(40), 0U), 20, 12);
}

TEST_F(Placing, DirectoriesShunTheShardThatIsBusy) {
  for (int i = 0; i < 300; ++i) {
    make(S_IFREG | 0644);
    cluster_.simulation().run_for(10ms);
  }
  choose("", "least-loaded");
  std::vector<ShardId> homes(8);
  for (ShardId& home : homes) home = home_of(InodeId{make(S_IFDIR | 0755)->id()});
  EXPECT_THAT(homes, Each(testing::Ne(home_of(root_inode))));
}

}  // namespace
}  // namespace weft::sim
