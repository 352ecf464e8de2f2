// The flags of "weft setstripe", as words with spaces between.
#include "tools/cli/stripe_flags.h"

#include <iterator>
#include <sstream>

#include "common/layout/layout.h"
#include "tests/fuzz/targets/targets.h"

namespace weft::fuzz {
namespace {

std::vector<std::string> seeds() {
  return {"-c -1 -S 4M -i 0 file", "-o 0,2,5-7 --pool=fast file", "-d file",
          "-E 64M -c 1 --component-end 1.5G -c4 -p none -E eof --stripe-count -1 file"};
}

bool run(std::string_view line) {
  std::istringstream stream{std::string(line)};
  const std::vector<std::string> words(std::istream_iterator<std::string>(stream), {});
  if (line.contains('h')) return false;  // It might print the help.
  const cli::Command command{
      .name = "setstripe", .operands = "PATH...", .flags = cli::stripe_flags()};
  const std::optional<cli::Arguments> arguments = cli::parse(command, words).value_or(std::nullopt);
  if (!arguments) return false;
  const Result<pb::LayoutSpec> spec = cli::layout_from(*arguments);
  if (spec) WEFT_ASSERT(check_spec(*spec));
  return spec.has_value();
}

}  // namespace

Target stripe_flags() {
  return {.name = "stripe_flags", .quick_runs = 3000, .seeds = seeds, .run = run};
}

}  // namespace weft::fuzz
