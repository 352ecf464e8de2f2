#include "common/runtime/log.h"

#include <regex>

#include <gmock/gmock.h>

#include "common/runtime/printable.h"

namespace weft {
namespace {

using testing::HasSubstr;
using testing::MatchesRegex;

class Logging : public testing::Test {
 protected:
  Logging() {
    log::report_suppressed();
    log::set_level(log::Level::info);
    log::set_service("storage 2", "lab");
    testing::internal::CaptureStderr();
  }
  ~Logging() override { log::set_format(log::Format::text); }

  static std::string logged() { return testing::internal::GetCapturedStderr(); }
};

TEST_F(Logging, AnEventIsOneLineWhateverItsText) {
  log::warning("cannot open {}", "a\nb\x1b[2J\xff");
  EXPECT_THAT(logged(), MatchesRegex(R"([-0-9]{10}T[:0-9]{8}\.[0-9]{3}Z warning storage 2: )"
                                     R"(cannot open a\\x0ab\\x1b\[2J\\xff)"
                                     "\n"));
}

TEST_F(Logging, JsonGivesThePatternAndItsValuesApart) {
  log::set_format(log::Format::json);
  log::error("target {} has {}", 3, "\"no\"\n");
  const std::string line = logged();
  EXPECT_THAT(line, HasSubstr(R"("level":"error","service":"storage 2","cluster":"lab",)"));
  EXPECT_THAT(line, HasSubstr(R"("message":"target 3 has \"no\"\\x0a","event":"target {} has {}",)"
                              R"("values":["3","\"no\"\\x0a"],"suppressed":0})"));
}

TEST_F(Logging, AFloodIsCountedToTheLastLineAndSilencesNoOtherPlace) {
  constexpr int events = 10'000;
  for (int i = 0; i < events; ++i) log::warning("{}", "flood");
  log::warning("{}", "another place");
  log::report_suppressed();
  const std::string text = logged();
  EXPECT_THAT(text, HasSubstr("another place"));

  const std::regex account(": flood|suppressed=([0-9]+)");
  int lines = 0;
  int suppressed = 0;
  for (std::sregex_iterator each(text.begin(), text.end(), account), end; each != end; ++each) {
    lines += (*each)[1].matched ? 0 : 1;
    suppressed += (*each)[1].matched ? std::stoi((*each)[1]) : 0;
  }
  EXPECT_LT(lines, events / 10);
  EXPECT_EQ(lines + suppressed, events);
}

TEST_F(Logging, AHugeValueIsCutAndALesserLevelIsLeftOut) {
  log::set_level(log::Level::error);
  log::warning("left out");
  log::error("{}", std::string(1'000'000, 'x'));
  log::set_level(log::Level::info);
  const std::string text = logged();
  EXPECT_THAT(text, testing::EndsWith("xxx...\n"));
  EXPECT_THAT(text, testing::Not(HasSubstr("left out")));
  EXPECT_LT(text.size(), 5000U);
}

TEST(Printable, KeepsAllOfUtf8AndNothingElse) {
  EXPECT_EQ(printable("é \u0800 \ud7ff 🧵 \U0010ffff"), "é \u0800 \ud7ff 🧵 \U0010ffff");
  EXPECT_EQ(printable("\xc2\x9b \xe0\x80\x80 \xed\xa0\x80 \xf4\x90\x80\x80 \xe2\x82"),
            R"(\xc2\x9b \xe0\x80\x80 \xed\xa0\x80 \xf4\x90\x80\x80 \xe2\x82)");
}

}  // namespace
}  // namespace weft
