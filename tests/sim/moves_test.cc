// Groups and shards change their homes while jobs run and faults strike.

#include <gmock/gmock.h>

#include "common/proto/cluster_methods.h"
#include "tests/sim/faults.h"

namespace weft::sim {
namespace {

using testing::IsEmpty;

constexpr int rounds = 3;

// So that the moves are still under way when the faults come.
constexpr uint64_t slow_rate = 64 * kib;

void ask(Mount& admin, const pb::ReshapeRequest& request) {
  must(admin.run(admin.client().cluster.ask_coordinator(method::reshape, request)));
}

pb::ReshapeRequest some_moves(const ClusterMap& map, SeededRandom& random) {
  pb::ReshapeRequest request;
  request.set_move_rate(slow_rate);
  for (const auto& group : map.message().groups()) {
    const auto& homes = group.copies().homes();
    const auto target = static_cast<uint32_t>(random.below(map.targets().size()));
    if (lists(homes, target) || map.targets().at(TargetId{target}).down) continue;
    pb::ReshapeRequest::Move& move = *request.add_moves();
    move.set_group(group.id());
    *move.mutable_from() = *move.mutable_to() = homes;
    move.set_to(static_cast<int>(random.below(homes.size())), target);
  }
  return request;
}

pb::ReshapeRequest duty_for(uint32_t meta, pb::ClusterMap::Duty duty) {
  pb::ReshapeRequest request;
  request.add_metas(meta);
  request.set_duty(duty);
  return request;
}

bool comes_home(Cluster& cluster, Jobs& jobs) {
  const auto at_home = [](const auto& place) {
    return place.copies().compared() && is_at_home(place.copies());
  };
  for (int second = 0; second < 60; ++second) {
    const ClusterMap map = cluster.map();
    if (std::ranges::all_of(map.message().groups(), at_home) &&
        std::ranges::all_of(map.message().shards(), at_home)) {
      return true;
    }
    cluster.restart();
    jobs.run_for(1s);
  }
  return false;
}

void run_seed(uint64_t seed) {
  Settings settings;
  settings.copies = 1 + (seed % 2);
  settings.rebuild_after = 6s;
  Cluster cluster(
      seed, settings,
      {.servers = static_cast<uint32_t>(settings.copies + 1 + (seed / 2 % 2)), .drift = 0.02});
  Jobs jobs(cluster);
  Faults faults(cluster, jobs);
  Mount& admin = cluster.mount(Key());  // With the server key.
  SeededRandom random(seed);
  ASSERT_TRUE(faults.recover());

  for (int round = 0; round < rounds; ++round) {
    const bool drains_meta = settings.copies > 1 && random.chance(0.3);
    const auto meta = static_cast<uint32_t>(random.below(cluster.metas().size()));
    if (drains_meta) ask(admin, duty_for(meta, pb::ClusterMap::DRAINING));
    ask(admin, some_moves(cluster.map(), random));
    jobs.run_for(random.between(0ms, 2s));
    if (random.chance(0.3)) {
      pb::ReshapeRequest call_off;
      call_off.set_call_off(true);
      ask(admin, random.chance(0.5) ? call_off : some_moves(cluster.map(), random));
    }
    faults.strike(settings.copies > 1 && !drains_meta);
    ASSERT_TRUE(faults.recover()) << "the copies did not come in sync";
    if (drains_meta) ask(admin, duty_for(meta, pb::ClusterMap::SERVING));
    ASSERT_TRUE(comes_home(cluster, jobs)) << "the moves did not end";
    ASSERT_THAT(jobs.problems(), IsEmpty());
  }
  ASSERT_TRUE(jobs.finish(30s)) << "the jobs made no progress";

  if (seed / 4 % 3 == 0) {
    cluster.settle();
    cluster.simulation().run_for(3s);
    EXPECT_THAT(cluster.audit().problems, IsEmpty());
    EXPECT_THAT(compare_copies(cluster), IsEmpty());
  } else {
    ask(admin, some_moves(cluster.map(), random));
    jobs.run_for(random.between(0ms, 4s));
    ASSERT_TRUE(jobs.finish(30s));
    if (seed / 4 % 3 == 1) {
      faults.cut_storage_power();
      cluster.restart();
      jobs.check_syncs_are_honest();
    } else {
      faults.cut_all_power();
      cluster.restart();
      jobs.check_synced_bytes_survive();
    }
  }
  EXPECT_THAT(jobs.problems(), IsEmpty());
}

TEST(Moves, GoUnnoticedByJobsAndLeaveNothingBehind) {
  for (const uint64_t seed : seeds(24)) {
    SCOPED_TRACE(replay_hint(seed));
    run_seed(seed);
  }
}

}  // namespace
}  // namespace weft::sim
