// Rare turns of events among the copies of a group.

#include <gmock/gmock.h>

#include "common/proto/cluster_methods.h"
#include "common/proto/storage_methods.h"
#include "server/store/keys.h"
#include "tests/sim/faults.h"

namespace weft::sim {
namespace {

using testing::IsEmpty;

class Replication : public testing::Test {
 protected:
  Replication() { EXPECT_TRUE(faults_.recover()); }

  // Gives its only group that has bytes.
  GroupId write_file() {
    file_ = must(mount_.create(name_, false));
    EXPECT_TRUE(mount_.write(file_, 0, content_));
    EXPECT_TRUE(mount_.run(file_->sync()));
    return GroupId{file_->inode()->layout().extents(0).groups(0)};
  }

  Cluster::StorageHost& member(GroupId group, int place) {
    return cluster_.servers()[cluster_.map().copies_of(group)->members(place)];
  }

  Cluster cluster_{1, {.copies = 2}, {.servers = 3}};
  Jobs jobs_{cluster_};
  Faults faults_{cluster_, jobs_};
  Mount& mount_ = cluster_.mount();
  Mount& admin_ = cluster_.mount(Key());  // With the server key.
  const Name name_{root_inode, "file"};
  const std::string content_ = std::string(20 * kib, 'a');
  Mount::File* file_ = nullptr;
};

Task<> flush(Mount::File* file) { std::ignore = co_await file->publish(); }

TEST_F(Replication, JobsGoOnIfTheOnlyCoordinatorDiesWhenSomeLackItsLastMap) {
  cluster_.network().partition("storage0", "coordinator");
  pb::ReshapeRequest any_change;
  any_change.set_move_rate(mib);
  must(admin_.run(admin_.client().cluster.ask_coordinator(method::reshape, any_change)));
  jobs_.run_for(1200ms);
  cluster_.coordinator().crash();
  jobs_.run_for(2s);
  EXPECT_TRUE(jobs_.finish(15s));
  EXPECT_THAT(jobs_.problems(), IsEmpty());
}

TEST_F(Replication, AFenceWaitsForTheSessionsWriteToReachTheFollower) {
  const GroupId group = write_file();
  ASSERT_TRUE(mount_.run(mount_.client().cluster.refresh()));
  ASSERT_TRUE(admin_.run(admin_.client().cluster.refresh()));
  Process& follower = *member(group, 1).process;
  follower.pause();
  ASSERT_TRUE(mount_.write(file_, 0, "late"));
  mount_.process().spawn(flush(file_));
  cluster_.simulation().run_for(100ms);

  pb::FenceRequest request;
  request.set_session(raw(mount_.client().session.id()));
  request.set_map_version(cluster_.map().version());
  const auto fence = [&] {
    return admin_.run(admin_.client().cluster.endpoint().call(
        method::fence, must(cluster_.map().node_of(group)), request, {.timeout = 500ms}));
  };
  EXPECT_EQ(errno_of(fence()), ETIMEDOUT);
  follower.resume();
  EXPECT_EQ(errno_of(fence()), 0);
}

// The old primary has the write and its receipt, until the new one sends it that block without it.
TEST_F(Replication, AWriteThatOnlyAnOldPrimaryHadIsNotTakenForDoneOnceItsBlockIsReplaced) {
  const GroupId group = write_file();
  Mount& other = cluster_.mount();
  Mount::File* theirs = must(other.open(file_->id()));
  ASSERT_TRUE(other.write(theirs, 0, "a"));
  ASSERT_TRUE(other.run(theirs->publish()));
  Process& primary = *member(group, 0).process;
  cluster_.network().partition(primary.name(), member(group, 1).process->name());
  ASSERT_TRUE(mount_.write(file_, 100, "first"));
  mount_.process().spawn(flush(file_));
  cluster_.simulation().run_for(100ms);
  mount_.process().pause();

  // The new primary's healer and this write both wait for the old one to be reachable.
  primary.crash();
  cluster_.restart();
  ASSERT_TRUE(other.write(theirs, 0, "second"));
  other.process().spawn(flush(theirs));
  cluster_.simulation().run_for(1500ms);
  ASSERT_TRUE(faults_.recover());
  mount_.process().resume();
  ASSERT_TRUE(mount_.run(file_->sync()));

  const std::string content = must(cluster_.mount().content_of(name_));
  EXPECT_EQ(content.substr(0, 6), "second");
  EXPECT_EQ(content.substr(100, 5), "first");
}

TEST_F(Replication, ADamagedChunkRecordIsHealedOnTheFollowerAndOnThePrimary) {
  const GroupId group = write_file();
  const std::string key = key_of(ChunkKey{.data = {group, DataId{file_->inode()->data_id()}}});
  for (const int place : {1, 0}) {
    Cluster::StorageHost& host = member(group, place);
    jobs_.run_for(5s);  // Until the journal has let go of the chunk.
    host.process->crash();
    Batch damage;
    damage.put(key, "\xff\xff");
    ASSERT_TRUE(host.index->write(damage));
    ASSERT_TRUE(faults_.recover());

    ASSERT_TRUE(faults_.scrub());
    ASSERT_TRUE(faults_.recover());
    EXPECT_NE(host.index->contents().at(key), "\xff\xff");
    EXPECT_EQ(must(faults_.scrub()), 0);
    EXPECT_EQ(must(cluster_.mount().content_of(name_)), content_);
  }
  EXPECT_THAT(jobs_.problems(), IsEmpty());
}

}  // namespace
}  // namespace weft::sim
