#include "tools/check/backup.h"

#include "common/config/quantity.h"
#include "tools/cli/json.h"
#include "tools/cli/output.h"
#include "tools/cluster/survey.h"
#include "tools/commands/commands.h"

namespace weft::commands {
namespace {

Status run(const cli::Arguments& arguments) {
  const std::string& file = arguments.operands[0];
  cli::Arguments where = arguments;
  where.operands.erase(where.operands.begin());
  WEFT_ASSIGN(const Contact contact, contact_named_by(where));
  WEFT_ASSIGN(const auto loop, EventLoop::create());
  WEFT_ASSIGN(const auto node, Node::open_admin(*loop, contact));
  WEFT_ASSIGN(const auto made, loop->run(check::back_up(&node->view(), file)));

  if (arguments.has("--json")) {
    cli::print_json(cli::Json::Object{
        {"file", file}, {"shards", made.shards}, {"inodes", made.inodes}, {"bytes", made.bytes}});
  } else {
    cli::say("Wrote {} inodes to {} ({}).", made.inodes, cli::printable(file),
             format_rounded_size(made.bytes));
  }
  return {};
}

}  // namespace

cli::Command backup() {
  return {.name = "backup",
          .operands = "FILE [PATH]",
          .summary = "Write the metadata of all shards, as of one moment, to a file",
          .details =
              "PATH is on a mount, or is a cluster's folder. Jobs go on meanwhile. The bytes on\n"
              "the targets are not in the backup.",
          .flags = {cluster_flag, cli::json_flag},
          .examples = {"weft backup /backups/monday.weft /mnt/weft"},
          .run = run};
}

}  // namespace weft::commands
