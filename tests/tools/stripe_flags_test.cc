#include "tools/cli/stripe_flags.h"

#include <iterator>
#include <sstream>

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "common/runtime/units.h"
#include "tools/cli/json.h"
#include "tools/paths/extents.h"

namespace weft::cli {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;

Result<Arguments> typed(const std::string& line) {
  std::istringstream stream(line);
  const std::vector<std::string> words(std::istream_iterator<std::string>(stream), {});
  const Command command{.name = "setstripe", .operands = "PATH...", .flags = stripe_flags()};
  WEFT_ASSIGN(const std::optional<Arguments> arguments, parse(command, words));
  return arguments.value();
}

Result<pb::LayoutSpec> spec_of(const std::string& flags) {
  WEFT_ASSIGN(const Arguments arguments, typed(flags + " file"));
  return layout_from(arguments);
}

// Each extent as "end/count/size/pool".
std::vector<std::string> outline_of(const std::string& flags) {
  const Result<pb::LayoutSpec> spec = spec_of(flags);
  if (!spec) return {spec.error().cause};
  std::vector<std::string> outline;
  for (const auto& extent : spec->extents()) {
    outline.push_back(fmt::format("{}/{}/{}/{}", extent.end() / mib, extent.stripe_count(),
                                  extent.stripe_size() / kib, extent.pool()));
  }
  return outline;
}

std::string complaint(const std::string& flags) {
  const Result<pb::LayoutSpec> spec = spec_of(flags);
  return spec.failed_with(bad_usage) ? spec.error().cause : "not bad usage";
}

TEST(StripeFlags, ShortLongAndAttachedSpellingsAgree) {
  for (const char* flags : {"-c -1 -S 4M", "-c-1 -S4m", "--stripe-count -1 --stripe-size 4096k",
                            "--stripe-count=-1 --stripe-size=4194304", "-c 2 -S 4M -c -1"}) {
    EXPECT_THAT(outline_of(flags), ElementsAre("0/-1/4096/")) << flags;
  }
}

TEST(StripeFlags, LaterExtentsInheritCountSizeAndPool) {
  EXPECT_THAT(outline_of("-E 4M -c 2 -S 64k -p fast -E 1G -S 1m -E eof -c -1 -p none"),
              ElementsAre("4/2/64/fast", "1024/2/1024/fast", "0/-1/1024/"));
  EXPECT_THAT(outline_of("-c 3 -E 4M -E -1"), ElementsAre("4/3/0/", "0/3/0/"));
}

TEST(StripeFlags, ChosenTargetsAreNotInherited) {
  const pb::LayoutSpec spec = spec_of("-E 1M -c 2 -i 3 -E 2M -o 5,0-2 -o 7 -E -1").value();
  EXPECT_EQ(spec.extents(0).first_target(), 3U);
  EXPECT_FALSE(spec.extents(1).has_first_target());
  EXPECT_THAT(spec.extents(1).targets(), ElementsAre(5, 0, 1, 2, 7));
  EXPECT_EQ(spec.extents(1).stripe_count(), 5);
  EXPECT_TRUE(spec.extents(2).targets().empty());
  EXPECT_EQ(spec.extents(2).stripe_count(), 2);
}

TEST(StripeFlags, IndexZeroIsAChoiceAndMinusOneIsNot) {
  EXPECT_TRUE(spec_of("-i 0").value().extents(0).has_first_target());
  EXPECT_FALSE(spec_of("-i -1").value().extents(0).has_first_target());
}

TEST(StripeFlags, DeleteStandsAlone) {
  EXPECT_TRUE(spec_of("-d").value().extents().empty());
  EXPECT_THAT(complaint("-d -c 2"), HasSubstr("no other flag"));
}

TEST(StripeFlags, FlagsThatWeLackAreRefusedByName) {
  EXPECT_THAT(complaint("-E 1M -L mdt -E -1"), HasSubstr("flag -L"));
  EXPECT_THAT(complaint("-N2"), HasSubstr("flag -N"));
  EXPECT_THAT(complaint("--overstripe-count=8"), HasSubstr("flag --overstripe-count"));
}

TEST(StripeFlags, ImpossibleLayoutsAreBadUsage) {
  EXPECT_THAT(complaint("-c -2"), HasSubstr("--stripe-count"));
  EXPECT_THAT(complaint("-c four"), HasSubstr("--stripe-count"));
  EXPECT_THAT(complaint("-S 100k"), HasSubstr("multiple of 64 KiB"));
  EXPECT_THAT(complaint("-E 0"), HasSubstr("cannot end at 0"));
  EXPECT_THAT(complaint("-E 4M"), HasSubstr("must reach the end"));
  EXPECT_THAT(complaint("-E 4M -E 2M -E -1"), HasSubstr("after the one before"));
  EXPECT_THAT(complaint("-o 1,1"), HasSubstr("twice"));
  EXPECT_THAT(complaint("-c 3 -o 0,1"), HasSubstr("2 targets are listed"));
  EXPECT_THAT(complaint("-o 0-4000000000"), HasSubstr("at most 256"));
  for (const std::string list : {"3-1", "1,", ",1", "1-", "-1", "a"}) {
    EXPECT_THAT(complaint("-o " + list), HasSubstr("--ost")) << list;
  }
}

TEST(CommandLine, OperandsAreTakenAsTyped) {
  EXPECT_THAT(typed("[a,b] -c 1 b -- -c").value().operands, ElementsAre("[a,b]", "b", "-c"));
  EXPECT_TRUE(typed("-c 1").failed_with(bad_usage));
  EXPECT_TRUE(typed("file -c").failed_with(bad_usage));
}

TEST(Json, NamesThatAreNotUtf8AreReplaced) {
  EXPECT_EQ(Json(Json::Object{{"path", "caf\xE9"}, {"end", std::optional<int>()}}).text(),
            "{\"path\":\"caf\xEF\xBF\xBD\",\"end\":null}");
}

TEST(Extents, TargetsAreThoseThatTheBytesReach) {
  const std::vector<ExtentView> extents{
      {.end = 3 * mib, .stripe_size = mib, .stripes = {{9}}},
      {.start = 3 * mib, .stripe_size = mib, .stripes = {{0}, {1}, {2}, {3}}}};
  EXPECT_THAT(targets_between(extents, 0, 0), ElementsAre());
  EXPECT_THAT(targets_between(extents, 0, 3 * mib), ElementsAre(9));
  EXPECT_THAT(targets_between(extents, 0, (4 * mib) + 1), ElementsAre(0, 3, 9));
  EXPECT_THAT(targets_between(extents, 6 * mib, (6 * mib) + 1), ElementsAre(2));
  EXPECT_THAT(targets_between(extents, 0, gib << 30), ElementsAre(0, 1, 2, 3, 9));
}

}  // namespace
}  // namespace weft::cli
