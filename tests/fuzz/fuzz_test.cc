#include <cstdlib>

#include <gtest/gtest.h>

#include "tests/fuzz/targets/targets.h"

namespace weft::fuzz {
namespace {

class Fuzz : public ::testing::TestWithParam<size_t> {};

// Without libFuzzer, and so blind to coverage. It keeps each target in step with the product.
TEST_P(Fuzz, SeedsReachTheProductAndTheirMutantsDoNoHarm) {
  silence_logs();
  const Target target = all_targets()[GetParam()];
  const std::vector<std::string> seeds = target.seeds();
  EXPECT_GT(2 * std::ranges::count_if(seeds, target.run), std::ssize(seeds));

  const char* seed = std::getenv("WEFT_SEED");
  SeededRandom random(seed == nullptr ? 1 : std::strtoull(seed, nullptr, 10));
  int accepted = 0;
  for (int run = 0; run < target.quick_runs; ++run) {
    const auto mutate = target.is_protobuf ? mutate_message : mutate_bytes;
    accepted += target.run(mutate(seeds[run % seeds.size()], random)) ? 1 : 0;
  }
  EXPECT_GT(accepted, 0);
  EXPECT_LT(accepted, target.quick_runs);
}

INSTANTIATE_TEST_SUITE_P(Each, Fuzz, ::testing::Range<size_t>(0, all_targets().size()),
                         [](const auto& each) {
                           return std::string(all_targets()[each.param].name);
                         });

}  // namespace
}  // namespace weft::fuzz
