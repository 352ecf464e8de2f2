#include <gtest/gtest.h>

#include "tools/bench/page.h"
#include "tools/bench/report.h"
#include "tools/bench/statistics.h"

namespace weft::bench {
namespace {

TEST(BenchHistogram, PercentilesAreNeverLowAndBarelyHigh) {
  for (const Duration unit : {Duration(1), Duration(977), Duration(3s)}) {
    Histogram odd;
    Histogram even;
    for (int i = 1; i <= 1000; ++i) (i % 2 == 0 ? even : odd).add(i * unit);
    odd.merge(even);
    for (int percent = 1; percent <= 100; ++percent) {
      const Duration exact = 10 * percent * unit;
      EXPECT_GE(odd.percentile(percent), exact);
      EXPECT_LE(odd.percentile(percent), exact + exact / 32);
    }
    EXPECT_EQ(odd.percentile(100), 1000 * unit);
  }
}

TEST(BenchHistogram, HoldsTheExtremes) {
  Histogram histogram;
  EXPECT_EQ(histogram.percentile(50), 0ns);
  histogram.add(0ns);
  histogram.add(Duration::max());
  EXPECT_EQ(histogram.percentile(50), 0ns);
  EXPECT_EQ(histogram.percentile(99), Duration::max());
}

TEST(BenchSpread, GivesTheMedianAndBothEnds) {
  const Spread spread = spread_of({9, 1, 2});
  EXPECT_EQ(spread.median, 2);
  EXPECT_EQ(spread.min, 1);
  EXPECT_EQ(spread.max, 9);
  EXPECT_EQ(spread_of({9, 1, 2, 4}).median, 3);
}

TEST(BenchReport, RatesAndUtilisationFollowFromTheTally) {
  const Report report{
      .directories = {{.path = "/a"}},
      .measurements = {{.phase = {.name = "unet3d", .by_bytes = true},
                        .seconds = {1, 4, 2},
                        .total = {.bytes = 24 * mib, .compute_seconds = 3, .stall_seconds = 1}}}};
  const std::string json = as_json(report).text();
  EXPECT_TRUE(json.contains(R"("rate":{"median":4.0,"min":2.0,"max":8.0})")) << json;
  EXPECT_TRUE(json.contains(R"("utilisation_percent":75.0)")) << json;
}

TEST(BenchReport, MarkupIsEscaped) {
  EXPECT_EQ(escape_html(R"(<a b="c">&'é)"), "&#60;a b=&#34;c&#34;&#62;&#38;&#39;é");
}

}  // namespace
}  // namespace weft::bench
