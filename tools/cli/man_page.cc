#include "tools/cli/man_page.h"

#include <fmt/format.h>

namespace weft::cli {
namespace {

// Text that stays text, with hyphens and quotes that a shell would take.
std::string roff(std::string_view text) {
  std::string result;
  for (const char c : text) {
    if (c == '.' && (result.empty() || result.ends_with('\n'))) result += R"(\&)";
    if (c == '\\') {
      result += R"(\e)";
    } else if (c == '-') {
      result += R"(\-)";
    } else if (c == '\'') {
      result += R"(\(aq)";
    } else if (c == '~') {
      result += R"(\(ti)";
    } else {
      result += c;
    }
  }
  return result;
}

ManPage begin_page(std::string name, int section, std::string_view summary, std::string_view usage,
                   std::string_view operands) {
  std::string text = fmt::format(
      ".TH {0} {1} \"\" \"Weft {2}\" \"Weft Manual\"\n.nh\n.ad l\n"
      ".SH NAME\n{0} \\- {3}\n.SH SYNOPSIS\n.B {4}\n{5}\n",
      roff(name), section, WEFT_VERSION, roff(summary), roff(usage), roff(operands));
  return {.name = std::move(name), .section = section, .text = std::move(text)};
}

}  // namespace

ManPage overview_page(std::span<const Command> commands) {
  ManPage page = begin_page("weft", 1, "a parallel filesystem", "weft", "COMMAND [OPTIONS] ...");
  page.text += ".SH COMMANDS\n";
  for (const Command& command : commands) {
    page.text += fmt::format(".TP\n.BR weft\\-{} (1)\n{}.\n", command.name, roff(command.summary));
  }
  page.text +=
      ".SH EXIT STATUS\n0 for success, 1 for a failure and 2 for bad usage.\n"
      ".SH FILES\n.TP\n.I /etc/weft/cluster.toml\n"
      "The cluster's config, unless a path, \\-\\-cluster or WEFT_CLUSTER names another.\n"
      ".SH SEE ALSO\n.BR mount.weft (8),\nand the manual in share/doc/weft, "
      "starting with deployment.md.\n";
  return page;
}

ManPage command_page(const Command& command) {
  ManPage page = begin_page(fmt::format("{}", fmt::join(split(command.invocation(), ' '), "-")),
                            command.is_program() ? 8 : 1, command.summary, command.invocation(),
                            fmt::format("[OPTIONS] {}", command.operands));
  page.text += fmt::format(".SH DESCRIPTION\n{}.\n{}\n.SH OPTIONS\n", roff(command.summary),
                           roff(command.details));
  for (const Flag& flag : command.shown_flags()) {
    const std::string names = fmt::format("{}", fmt::join(split(flag.names, ','), ", "));
    page.text += fmt::format(".TP\n\\fB{}\\fR \\fI{}\\fR\n{}\n", roff(names), roff(flag.value),
                             roff(flag.help));
  }
  page.text += ".SH EXAMPLES\n.EX\n";
  for (const std::string_view example : command.examples) page.text += roff(example) + '\n';
  page.text += ".EE\n.SH SEE ALSO\n.BR weft (1)\n";
  return page;
}

}  // namespace weft::cli
