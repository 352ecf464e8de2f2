// What the fuzzers have found.
#include <sys/stat.h>

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "common/kv/key.h"
#include "common/posix/acl.h"
#include "tests/fuzz/targets/targets.h"
#include "tests/fuzz/targets/world.h"

namespace weft::fuzz {
namespace {

using ::testing::HasSubstr;

constexpr uint32_t storage_server = 1;
constexpr uint32_t root_shard_server = 3;

// The first failure of a cluster that is started and used with this record in one store.
std::string complaint(uint32_t server, std::string key, std::string value) {
  silence_logs();
  World world(1);
  world.crash();
  Batch batch;
  batch.put(std::move(key), std::move(value));
  EXPECT_TRUE(world.store(server).write(batch));
  Status status = world.start();
  for (const World::Step step : World::steps()) {
    if (status) status = world.run(step);
  }
  return status ? "none" : status.error().message();
}

TEST(DamagedRecord, AShortKeyIsAnError) {
  EXPECT_THAT(complaint(storage_server, "U1", ""), HasSubstr("key of kind U is damaged"));
  EXPECT_THAT(complaint(root_shard_server, make_key('E', root_inode) + "\1", ""),
              HasSubstr("key of kind E is damaged"));
}

TEST(DamagedRecord, ImpossibleUsedSpaceKeepsATargetFromStarting) {
  const std::string one_block = "\x08\x01";
  const auto refused = HasSubstr("record of used space is damaged");
  EXPECT_THAT(complaint(storage_server, make_key('U', 999), ""), refused);
  EXPECT_THAT(complaint(storage_server, make_key('U', 0) + "again", one_block), refused);
  EXPECT_THAT(complaint(storage_server, make_key('U', UINT64_MAX), one_block), refused);
}

TEST(DamagedRecord, AChunkOutsideTheUsedSpaceCannotFreeIt) {
  silence_logs();
  World world(1);
  world.crash();
  for (const uint32_t server : {storage_server, storage_server + 1}) {
    Batch batch;
    batch.erase(make_key('U', 0));
    ASSERT_TRUE(world.store(server).write(batch));
  }
  ASSERT_TRUE(world.start());
  ASSERT_TRUE(world.run([](client::Client* client) {
    return client->mutations.remove(root_inode, "striped", false);
  }));
  world.simulation().run_for(5s);
  const auto& records = world.store(storage_server).contents();
  EXPECT_EQ(records.lower_bound("C")->first.front(), 'C');
}

TEST(DamagedRecord, ADirectoryWithoutPartitionsIsAnError) {
  pb::Inode root;
  root.set_id(raw(root_inode));
  root.set_mode(S_IFDIR | 0755);
  EXPECT_THAT(complaint(root_shard_server, make_key('I', root_inode), root.SerializeAsString()),
              HasSubstr("inode 1 is damaged"));
}

TEST(Acl, ANamedUserNeedsAMaskForChmodToReach) {
  const std::string whole = acl().seeds().back();
  ASSERT_TRUE(check_acl(whole));
  constexpr size_t entry_size = 8;
  EXPECT_FALSE(check_acl(std::string(whole).erase(whole.size() - (2 * entry_size), entry_size)));
}

}  // namespace
}  // namespace weft::fuzz
