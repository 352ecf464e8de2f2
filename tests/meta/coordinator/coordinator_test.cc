#include "meta/coordinator/coordinator.h"

#include <gmock/gmock.h>

#include "common/cluster/cluster_view.h"
#include "common/proto/cluster_methods.h"
#include "meta/coordinator/admission.h"
#include "tests/fakes/simulation.h"
#include "tools/sim/core/memory_store.h"

namespace weft {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

pb::ServiceReport storage(uint64_t number, const std::vector<uint32_t>& targets) {
  pb::ServiceReport report;
  report.set_node(raw(node_id(Role::storage, number)));
  report.set_address(fmt::format("storage{}", number));
  for (const uint32_t id : targets) report.add_targets()->set_id(id);
  return report;
}

pb::ServiceReport meta(uint64_t number, uint32_t shard) {
  pb::ServiceReport report;
  report.set_node(raw(node_id(Role::meta, number)));
  report.set_address(fmt::format("meta{}", number));
  report.add_shards(shard);
  return report;
}

pb::ClusterMap joined(pb::ClusterMap map, const pb::ServiceReport& report) {
  map = with_server(std::move(map), report).value();
  mend(map, {}, {});
  return map;
}

TEST(Admission, ServersJoinInAnyOrderAndEachTargetGetsItsOwnGroups) {
  pb::ClusterMap message;
  const std::array reports{storage(1, {5, 2}), meta(1, 1), storage(0, {3}), meta(0, 0)};
  for (const auto& report : reports) {
    EXPECT_FALSE(is_current(message, report));
    message = joined(message, report);
  }
  for (const auto& report : reports) EXPECT_TRUE(is_current(message, report));

  const ClusterMap map(message);
  EXPECT_EQ(map.shard_count(), 2);
  EXPECT_EQ(map.node_of(TargetId{2}), node_id(Role::storage, 1));
  EXPECT_EQ(message.groups_size(), 48);
  for (const auto& group : message.groups()) EXPECT_EQ(group.copies().epoch(), 1);
  for (const auto& [id, target] : map.targets()) {
    ASSERT_EQ(target.groups.at("").size(), 16);
    for (const GroupId group : target.groups.at(""))
      EXPECT_THAT(map.copies_of(group)->members(), ElementsAre(raw(id)));
  }
}

TEST(Admission, AChangeOfPoolsKeepsTheGroupsAndAMissingTargetStays) {
  const pb::ClusterMap before = joined({}, storage(0, {0, 1}));
  pb::ServiceReport report = storage(0, {1});
  EXPECT_TRUE(is_current(before, report));
  report.mutable_targets(0)->add_pools("flash");
  EXPECT_FALSE(is_current(before, report));
  const ClusterMap after(joined(before, report));
  EXPECT_THAT(after.targets().at(TargetId{1}).pools, ElementsAre("flash"));
  EXPECT_EQ(after.targets().size(), 2);
  EXPECT_EQ(after.targets().at(TargetId{1}).groups.at(""),
            ClusterMap(before).targets().at(TargetId{1}).groups.at(""));
  EXPECT_EQ(after.targets().at(TargetId{1}).groups.at("flash").size(), 16);
}

TEST(Admission, TargetsFollowTheirReactorsAndKeepTheirServer) {
  const NodeId server = node_id(Role::storage, 7);
  const pb::ClusterMap one = joined({}, storage(7, {0, 1}));
  pb::ServiceReport report = storage(7, {0, 1});
  report.add_other_addresses("second");
  report.mutable_targets(1)->set_reactor(1);
  ASSERT_TRUE(check_report(report));
  EXPECT_FALSE(is_current(one, report));

  const ClusterMap two(joined(one, report));
  EXPECT_TRUE(is_current(two.message(), report));
  EXPECT_EQ(two.node_of(TargetId{0}), server);
  EXPECT_EQ(name_of(two.node_of(TargetId{1}).value()), "storage 7 reactor 1");
  EXPECT_EQ(two.addresses().at(reactor_node(server, 1)), "second");
  EXPECT_EQ(two.targets().at(TargetId{1}).node, server);
  EXPECT_THAT(two.storage_nodes(), ElementsAre(server));

  const ClusterMap without(joined(two.message(), storage(7, {0})));
  EXPECT_EQ(without.node_of(TargetId{1}), server);
}

TEST(Admission, ImpossibleReportsAreRefused) {
  const auto refused = [](pb::ServiceReport report, auto change) {
    EXPECT_TRUE(check_report(report));
    change(report);
    return check_report(report).failed_with(EINVAL);
  };
  const auto one = storage(0, {0});
  EXPECT_TRUE(refused(one, [](auto& report) { report.set_node(raw(node_id(Role::client, 1))); }));
  EXPECT_TRUE(refused(one, [](auto& report) { report.clear_address(); }));
  EXPECT_TRUE(refused(one, [](auto& report) { report.set_address(std::string(129, 'a')); }));
  EXPECT_TRUE(refused(one, [](auto& report) { report.add_targets()->set_id(0); }));
  EXPECT_TRUE(refused(one, [](auto& report) { report.mutable_targets(0)->add_pools(""); }));
  EXPECT_TRUE(refused(one, [](auto& report) { report.add_shards(0); }));
  EXPECT_TRUE(refused(one, [](auto& report) { report.mutable_targets(0)->set_reactor(1); }));
  EXPECT_TRUE(refused(one, [](auto& report) { report.add_other_addresses("idle"); }));
  EXPECT_TRUE(refused(storage(0, {0, 1}), [](auto& report) { report.add_other_addresses(""); }));
  EXPECT_TRUE(refused(meta(0, 0), [](auto& report) { report.add_targets(); }));
  EXPECT_TRUE(refused(meta(0, 0), [](auto& report) { report.add_shards(0); }));
  EXPECT_TRUE(refused(meta(0, 0), [](auto& report) { report.add_shards(max_shards); }));
}

class CoordinatorTest : public testing::Test {
 protected:
  struct Node {
    Process& process;
    ClusterView& view;
  };

  CoordinatorTest() { EXPECT_TRUE(start_coordinator()); }

  Status start_coordinator(std::string cluster = "c") {
    process_ = &simulation_.start("coordinator");
    auto& endpoint = process_->make<Endpoint>(
        process_->transport(), process_->node(std::move(cluster), coordinator_node), 60s);
    pb::ServiceReport about;
    about.set_pid(41);
    WEFT_ASSIGN(auto started,
                simulation_.run(*process_, Coordinator::start(&endpoint, &store_, {}, about)));
    coordinator_ = &process_->keep(std::move(started));
    return {};
  }

  Node start_node(std::string name, NodeId id) {
    Process& process = simulation_.start(std::move(name));
    auto& endpoint = process.make<Endpoint>(process.transport(), process.node("c", id), 60s);
    return {process, process.make<ClusterView>(endpoint, std::vector<Address>{"coordinator"})};
  }

  Node join(const pb::ServiceReport& report) {
    const Node node = start_node(report.address(), NodeId{report.node()});
    node.process.enter([&] { node.view.join([report] { return report; }); });
    return node;
  }

  template <class Request, class Reply>
  Result<Reply> call(Node from, const Method<Request, Reply>& method, const Request& request = {},
                     NodeId to = coordinator_node) {
    return simulation_.run(from.process, from.view.endpoint().call(method, to, request));
  }

  Result<pb::AnnounceReply> announce(const pb::ServiceReport& report) {
    const Node node = start_node(report.address(), NodeId{report.node()});
    pb::AnnounceRequest request;
    *request.mutable_report() = report;
    auto reply = call(node, method::announce, request);
    node.process.crash();
    return reply;
  }

  const ClusterMap& fetch_map() {
    EXPECT_TRUE(simulation_.run(client_.process, client_.view.refresh()));
    return client_.view.map();
  }

  MemoryStore store_;
  Simulation simulation_{1};
  Process* process_ = nullptr;
  Coordinator* coordinator_ = nullptr;
  Node client_ = start_node("client", node_id(Role::client, 1));
};

TEST_F(CoordinatorTest, ServersThatJoinAtOnceAllGetInAndThenCostNoWrites) {
  simulation_.network().faults() = {.loss = 0.1, .duplication = 0.2, .reordering = 0.2};
  std::vector<Node> nodes{join(meta(0, 0)), join(meta(1, 1))};
  for (uint32_t i = 0; i < 4; ++i) nodes.push_back(join(storage(i, {i})));
  simulation_.run_for(20s);
  const uint64_t writes = store_.writes();
  simulation_.run_for(20s);
  EXPECT_EQ(store_.writes(), writes);
  for (const Node& node : nodes) {
    EXPECT_EQ(node.view.map().version(), 6);
    EXPECT_EQ(node.view.map().targets().size(), 4);
    EXPECT_EQ(node.view.map().shard_count(), 2);
  }
}

TEST_F(CoordinatorTest, ACallFollowsAServerToItsNewAddress) {
  pb::ServiceReport report = storage(0, {0});
  const Node first = join(report);
  simulation_.run_for(1s);
  const auto groups = fetch_map().targets().at(TargetId{0}).groups;
  first.process.crash();
  report.set_address("elsewhere");
  join(report);

  const auto reply = call(client_, method::report, {}, NodeId{report.node()});
  ASSERT_TRUE(reply) << reply.error().message();
  EXPECT_EQ(reply->address(), "elsewhere");
  EXPECT_EQ(client_.view.map().targets().at(TargetId{0}).groups, groups);
}

TEST_F(CoordinatorTest, ASecondClaimIsRefusedAndChangesNothing) {
  ASSERT_TRUE(announce(storage(0, {4})));
  ASSERT_TRUE(announce(meta(0, 0)));
  const auto target = announce(storage(1, {3, 4}));
  ASSERT_TRUE(target.failed_with(EEXIST));
  EXPECT_THAT(target.error().cause,
              HasSubstr("storage 1 claims target 4, which belongs to storage 0"));
  const auto shard = announce(meta(1, 0));
  ASSERT_TRUE(shard.failed_with(EEXIST));
  EXPECT_THAT(shard.error().cause, HasSubstr("meta 1 claims shard 0, which belongs to meta 0"));
  EXPECT_EQ(fetch_map().version(), 2);
  EXPECT_EQ(fetch_map().targets().size(), 1);
}

TEST_F(CoordinatorTest, ANodeCannotAnnounceAnother) {
  pb::AnnounceRequest request;
  *request.mutable_report() = storage(0, {0});
  EXPECT_TRUE(call(client_, method::announce, request).failed_with(EPERM));
}

TEST_F(CoordinatorTest, AVersionIsDurableBeforeItCanBeSeen) {
  join(storage(0, {0}));
  ASSERT_TRUE(simulation_.run_until([&] { return coordinator_->map().version() == 1; }));
  process_->crash();
  store_.drop_unsynced();
  ASSERT_TRUE(start_coordinator());
  EXPECT_EQ(coordinator_->map().version(), 1);
}

TEST_F(CoordinatorTest, AVersionLeftUnsyncedByACrashIsSyncedBeforeItIsServed) {
  join(storage(0, {0}));
  ASSERT_TRUE(simulation_.run_until([&] { return store_.unsynced_batches() == 1; }));
  process_->crash();
  ASSERT_TRUE(start_coordinator());
  EXPECT_EQ(coordinator_->map().version(), 1);
  EXPECT_EQ(store_.unsynced_batches(), 0);
}

TEST_F(CoordinatorTest, AFullStoreRefusesAJoinUntilItHasRoom) {
  store_.before_write([](const Batch&) -> Status { return fail(ENOSPC); });
  EXPECT_TRUE(announce(storage(0, {0})).failed_with(ENOSPC));
  EXPECT_EQ(fetch_map().version(), 0);
  store_.before_write({});
  EXPECT_EQ(announce(storage(0, {0}))->map_version(), 1);
}

TEST_F(CoordinatorTest, AMapLargerThanAMessageArrivesWhole) {
  std::vector<uint32_t> ids(max_targets_per_server);
  for (uint32_t server = 0, next = 0; server < 4; ++server) {
    std::ranges::generate(ids, [&] { return next++; });
    ASSERT_TRUE(announce(storage(server, ids)));
  }
  ASSERT_GT(coordinator_->map().ByteSizeLong(), 2 * max_message_size);
  EXPECT_TRUE(fetch_map().message().SerializeAsString() == coordinator_->map().SerializeAsString());

  pb::GetMapRequest past_the_end;
  past_the_end.set_offset(UINT64_MAX);
  EXPECT_EQ(call(client_, method::get_map, past_the_end)->piece(), "");
}

TEST_F(CoordinatorTest, UsageCountsTheLatestReportsAndFreeSpaceOnceUnlessItIsDraining) {
  const auto report_target = [&](uint32_t id, uint64_t filesystem, uint64_t used, uint64_t free) {
    pb::ServiceReport report = storage(id, {id});
    report.mutable_targets(0)->set_filesystem(filesystem);
    report.mutable_targets(0)->set_used_bytes(used);
    report.mutable_targets(0)->set_free_bytes(free);
    ASSERT_TRUE(announce(report));
  };
  report_target(0, 7, 999, 999);
  report_target(0, 7, 1, 500);
  report_target(1, 7, 20, 490);
  report_target(2, 8, 300, 4000);
  pb::ServiceReport shard = meta(0, 0);
  shard.set_inodes(12);
  ASSERT_TRUE(announce(shard));

  const auto usage = call(client_, method::get_usage).value();
  EXPECT_EQ(usage.used_bytes(), 321);
  EXPECT_EQ(usage.free_bytes(), 4490);
  EXPECT_EQ(usage.inodes(), 12);

  pb::ReshapeRequest drain;
  drain.set_duty(pb::ClusterMap::DRAINING);
  drain.add_targets(1);
  drain.add_targets(2);
  ASSERT_TRUE(call(client_, method::reshape, drain));
  const auto left = call(client_, method::get_usage).value();
  EXPECT_EQ(left.used_bytes(), 321);
  EXPECT_EQ(left.free_bytes(), 500);
}

TEST_F(CoordinatorTest, ReportsOnItself) {
  const auto report = call(client_, method::report).value();
  EXPECT_EQ(NodeId{report.node()}, coordinator_node);
  EXPECT_EQ(report.pid(), 41);
  EXPECT_EQ(report.requests().at("report"), 1);
}

TEST_F(CoordinatorTest, RefusesTheStoreOfAnotherClusterUntouched) {
  process_->crash();
  const uint64_t writes = store_.writes();
  EXPECT_TRUE(start_coordinator("other").failed_with(EINVAL));
  EXPECT_EQ(store_.writes(), writes);
}

TEST_F(CoordinatorTest, AnotherStoreInThePlaceOfATargetOrAShardIsRefusedByName) {
  pb::ServiceReport server = storage(0, {4});
  pb::ServiceReport shard = meta(0, 0);
  ASSERT_TRUE(announce(server) && announce(shard));
  server.mutable_targets(0)->set_instance(7);
  server.mutable_targets(0)->set_dir("/drive");
  shard.set_shard_instance(7);
  shard.set_dir("/drive");
  for (const auto& report : {server, shard}) {
    const auto reply = announce(report);
    ASSERT_TRUE(reply.failed_with(EMEDIUMTYPE));
    EXPECT_THAT(reply.error().cause, HasSubstr("/drive does not hold"));
  }
  EXPECT_EQ(fetch_map().version(), 2);
  EXPECT_EQ(call(client_, method::report)->refusals_size(), 2);
  ASSERT_TRUE(announce(meta(0, 0)));
  EXPECT_EQ(call(client_, method::report)->refusals_size(), 1);
}

TEST_F(CoordinatorTest, NodesOfAnotherMapNeitherJoinNorTakeThisOne) {
  join(storage(0, {0}));
  simulation_.run_for(1s);
  const uint64_t id = fetch_map().message().id();
  process_->crash();
  Batch wipe;
  for (const auto& [key, value] : store_.contents()) wipe.erase(key);
  ASSERT_TRUE(store_.write(wipe));
  ASSERT_TRUE(start_coordinator());

  simulation_.run_for(5s);
  EXPECT_EQ(coordinator_->map().version(), 0);
  ASSERT_TRUE(announce(storage(1, {1})) && announce(storage(2, {2})));
  EXPECT_TRUE(simulation_.run(client_.process, client_.view.refresh()).failed_with(EMEDIUMTYPE));
  EXPECT_EQ(client_.view.map().message().id(), id);
}

}  // namespace
}  // namespace weft
