#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "tools/checkpoint/manifest.h"
#include "tools/checkpoint/retention.h"

namespace weft::checkpoint {
namespace {

using ::testing::ElementsAre;
using ::testing::IsEmpty;

Manifest with_file(std::string path) {
  return {
      .step = 100,
      .number = 3,
      .unix_seconds = 1'700'000'000,
      .inode = UINT64_MAX,
      .staging = " staging\n",
      .entries = {{.path = "d", .is_directory = true, .inode = 7},
                  {.path = std::move(path), .inode = 8, .size = 9, .mtime_ns = 1, .checksum = 2}}};
}

TEST(Retention, KeepsTheHighestStepsWhateverTheOrderOfCommits) {
  const std::vector<Candidate> all{{100, 1}, {9, 2}, {1000, 3}, {20, 4}};
  EXPECT_THAT(steps_to_prune(all, {.keep = 1}), ElementsAre(9, 20, 100));
  EXPECT_THAT(steps_to_prune(all, {.keep = 3}), ElementsAre(9));
  EXPECT_THAT(steps_to_prune(all, {.keep = 4}), IsEmpty());
  EXPECT_THAT(steps_to_prune(all, {.archive_every = 1}), IsEmpty());
  EXPECT_THAT(steps_to_prune({}, {.keep = 1}), IsEmpty());
}

TEST(Retention, KeepsWhatIsDueUntilItIsArchived) {
  const std::vector<Candidate> all{{10, 2, true}, {20, 3}, {30, 4}, {40, 5}, {50, 6, true}};
  EXPECT_THAT(steps_to_prune(all, {.keep = 1, .archive_every = 2}), ElementsAre(10, 20, 40));
  EXPECT_THAT(steps_to_prune(all, {.keep = 1, .archive_every = 1}), ElementsAre(10));
}

TEST(Manifest, KeepsAnyName) {
  for (const char* path : {"d/a", " a b ", "new\nline", "back\\x41", "\xff\xfe", "größe", "..."}) {
    const Result<Manifest> decoded = decode(encode(with_file(path)));
    EXPECT_TRUE(decoded && *decoded == with_file(path)) << path;
  }
}

TEST(Manifest, RefusesPathsThatLeadOutside) {
  for (const char* path : {"", "/a", "..", "../a", "d/../../a", "d//a", "d/", "."}) {
    EXPECT_TRUE(decode(encode(with_file(path))).failed_with(damaged)) << path;
  }
}

TEST(Manifest, NoticesEveryCutAndEveryChangedByte) {
  const std::string text = encode(with_file("a"));
  for (size_t at = 0; at < text.size(); ++at) {
    std::string changed = text;
    changed[at] ^= 1;
    EXPECT_TRUE(decode(changed).failed_with(damaged)) << at;
    EXPECT_TRUE(decode(text.substr(0, at)).failed_with(damaged)) << at;
  }
}

TEST(Step, HasOneName) {
  EXPECT_EQ(step_named("step-0"), 0U);
  EXPECT_EQ(step_named("step-120"), 120U);
  for (const char* name : {"step-", "step-007", "step--1", "step-+1", "step-1.old", "Step-1",
                           "step-99999999999999999999"}) {
    EXPECT_FALSE(step_named(name)) << name;
  }
}

}  // namespace
}  // namespace weft::checkpoint
