#include <gtest/gtest.h>

#include "tests/sim/cluster.h"

namespace weft::sim {
namespace {

Task<> create_in_background(client::Client* client, Name name) {
  EXPECT_TRUE(co_await perform(client, {.kind = Kind::create, .name = std::move(name)}));
}

TEST(Recalls, AChangeWaitsForOneThatAnotherChangeBegan) {
  Cluster cluster(1);
  Mount& reader = cluster.mount();
  Mount& first = cluster.mount();
  Mount& second = cluster.mount();
  const Name name{root_inode, "second"};
  ASSERT_EQ(errno_of(reader.lookup(name)), ENOENT);

  cluster.network().isolate(reader.process().name());
  first.process().spawn(create_in_background(&first.client(), {root_inode, "first"}));
  cluster.simulation().run_for(10ms);
  ASSERT_TRUE(second.perform({.kind = Kind::create, .name = name}));

  cluster.network().heal();
  EXPECT_TRUE(reader.lookup(name));
}

}  // namespace
}  // namespace weft::sim
