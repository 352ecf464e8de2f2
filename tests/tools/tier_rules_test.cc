#include <gtest/gtest.h>

#include "tools/tier/rules.h"

namespace weft::tier {
namespace {

using namespace std::string_view_literals;

pb::Time at(int64_t seconds) {
  pb::Time time;
  time.set_seconds(seconds);
  return time;
}

TEST(TierRules, AKeyIsThePathBelowItsPrefix) {
  EXPECT_EQ(path_of_key("p/", "p/a b/c+%2F...", 1)->path, "a b/c+%2F...");
  EXPECT_FALSE(path_of_key("", "a", 0)->is_directory);
  EXPECT_TRUE(path_of_key("p/", "p/a/", 0)->is_directory);
  EXPECT_EQ(path_of_key("p/", "p/a/", 0)->path, "a");
  EXPECT_EQ(path_of_key("p/", "p/", 0)->path, "");
}

TEST(TierRules, NoKeyLeadsOutOfItsDirectory) {
  for (const std::string_view key : {"p/../a"sv, "p/a/.."sv, "p/./a"sv, "p//a"sv, "p/a//b"sv,
                                     "p//"sv, "p/a//"sv, "q/a"sv, "p/a\0b"sv}) {
    EXPECT_TRUE(path_of_key("p/", key, 0).failed_with(EINVAL)) << key;
  }
  EXPECT_FALSE(path_of_key("", "/", 0));
  EXPECT_FALSE(path_of_key("", "a/", 1));
  EXPECT_TRUE(path_of_key("", std::string(255, 'n'), 1));
  EXPECT_FALSE(path_of_key("", std::string(256, 'n'), 1));
}

TEST(TierRules, AFileAgesFromItsLastWriteOrFetch) {
  pb::TierPolicy policy;
  pb::Inode file;
  file.set_size(1);
  *file.mutable_mtime() = at(100);
  EXPECT_EQ(due_by_age(policy, file, at(1000)), Due::nothing);

  policy.set_archive_after_ms(10'000);
  policy.set_release_after_ms(50'000);
  EXPECT_EQ(due_by_age(policy, file, at(109)), Due::nothing);
  EXPECT_EQ(due_by_age(policy, file, at(110)), Due::archive);
  file.mutable_object()->set_etag("e");
  EXPECT_EQ(due_by_age(policy, file, at(149)), Due::nothing);
  EXPECT_EQ(due_by_age(policy, file, at(150)), Due::release);

  *file.mutable_object()->mutable_fetched() = at(200);
  EXPECT_EQ(due_by_age(policy, file, at(249)), Due::nothing);
  file.set_data_version(1);
  EXPECT_EQ(due_by_age(policy, file, at(249)), Due::archive);
  file.set_content(pb::Inode::OBJECT);
  EXPECT_EQ(due_by_age(policy, file, at(1000)), Due::nothing);
}

TEST(TierRules, AFullClusterIsFreedToNineTenthsOfItsLimit) {
  pb::TierPolicy policy;
  pb::Usage usage;
  usage.set_used_bytes(850);
  usage.set_free_bytes(150);
  EXPECT_EQ(cluster_excess(policy, usage), 0U);
  policy.set_release_above_percent(85);
  EXPECT_EQ(cluster_excess(policy, usage), 0U);
  policy.set_release_above_percent(80);
  EXPECT_EQ(cluster_excess(policy, usage), 130U);
}

}  // namespace
}  // namespace weft::tier
