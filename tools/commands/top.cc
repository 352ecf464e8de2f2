#include "common/config/quantity.h"
#include "tools/cluster/survey.h"
#include "tools/commands/commands.h"
#include "tools/top/show.h"
#include "tools/top/terminal.h"

namespace weft::commands {
namespace {

constexpr Duration shortest_interval = 100ms;
constexpr Duration longest_interval = 5min;

Result<Duration> interval_from(const cli::Arguments& arguments) {
  const std::string text = arguments.value("--interval").value_or("1s");
  WEFT_ASSIGN(const Duration interval, cli::for_flag("--interval", parse_duration(text)));
  if (interval >= shortest_interval && interval <= longest_interval) return interval;
  return fail(cli::bad_usage, "--interval: it is from {} to {}", format_duration(shortest_interval),
              format_duration(longest_interval));
}

Result<top::Choice> choice_from(const cli::Arguments& arguments) {
  top::Choice choice;
  if (const auto text = arguments.value("--by")) {
    WEFT_ASSIGN(choice.view, cli::for_flag("--by", top::parse_view(*text)));
  }
  if (const auto text = arguments.value("--sort")) {
    WEFT_ASSIGN(choice.sort, cli::for_flag("--sort", top::parse_sort(*text)));
  }
  return choice;
}

Status run(const cli::Arguments& arguments) {
  WEFT_ASSIGN(const Duration interval, interval_from(arguments));
  WEFT_ASSIGN(const top::Choice choice, choice_from(arguments));
  WEFT_ASSIGN(const auto count, arguments.integer("--count", 1, INT32_MAX));
  const top::Printing printing{.json = arguments.has("--json"), .count = count};
  const bool live = !printing.json && !printing.count && top::Terminal::is_present();

  WEFT_ASSIGN(const Contact contact, contact_named_by(arguments));
  WEFT_ASSIGN(const auto loop, EventLoop::create());
  WEFT_ASSIGN(const auto node, Node::open_admin(*loop, contact));
  top::Watcher watcher(node->view(), node->coordinators(), interval);
  Status status = loop->run(watcher.start());
  if (status) {
    status = live ? top::show_live(*loop, watcher, choice)
                  : top::print_frames(*loop, watcher, choice, printing);
  }
  loop->reactor().destroy_tasks();
  return status;
}

}  // namespace

cli::Command top() {
  return {
      .name = "top",
      .operands = "[PATH]",
      .summary = "Watch rates, latency, queues and cache hits, by job, client, server and shard",
      .details =
          "PATH is on a mount, or is a cluster's folder or config. It needs the server key.\n"
          "On a terminal it redraws in place, and its last line names the keys. Elsewhere,\n"
          "or with --count or --json, it prints a frame for each interval.",
      .flags = {{"--by", "VIEW", "Show only one of job, client, server and shard"},
                {"--sort", "COLUMN", "A heading in lower case, or name (default: ops)"},
                {"--interval", "TIME", "The time between frames (default: 1s)"},
                {"--count", "N", "Print this many frames, and end"},
                cluster_flag,
                cli::json_flag},
      .examples = {"weft top /mnt/weft", "weft top /mnt/weft --by server --sort p99",
                   "weft top /mnt/weft --by job --interval 10s --count 6 --json"},
      .run = run};
}

}  // namespace weft::commands
