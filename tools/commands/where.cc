#include <sys/stat.h>

#include <fmt/format.h>

#include "common/config/quantity.h"
#include "common/layout/content.h"
#include "common/layout/geometry.h"
#include "tools/cli/json.h"
#include "tools/cli/output.h"
#include "tools/commands/commands.h"
#include "tools/paths/control.h"
#include "tools/paths/extents.h"

namespace weft::commands {
namespace {

using cli::Json;

Result<std::optional<uint64_t>> offset_from(const cli::Arguments& arguments) {
  const std::optional<std::string> text = arguments.value("--offset");
  if (!text) return std::nullopt;
  WEFT_ASSIGN(const uint64_t offset, cli::for_flag("--offset", parse_size(*text)));
  if (offset >= max_file_size) {
    return fail(cli::bad_usage, "--offset: a file is at most {}", format_size(max_file_size));
  }
  return offset;
}

Status show(const std::string& path, std::optional<uint64_t> offset, bool as_json) {
  WEFT_ASSIGN(const pb::PathInfo info, path_info_of(path));
  const pb::Inode& inode = info.inode();
  const bool is_file = S_ISREG(inode.mode());
  if (offset && !is_file) return fail(EINVAL, "--offset needs a regular file, and {} is not", path);

  // Past the end of a file, the answer is where a write would go.
  const bool is_inline =
      is_file && inode.content() == pb::Inode::INLINE && offset.value_or(0) < max_inline_size;
  std::vector<uint32_t> targets;
  if (is_file && !is_inline && !is_released(inode)) {
    targets =
        targets_between(extents_of(info), offset.value_or(0), offset ? *offset + 1 : inode.size());
  }

  if (as_json) {
    cli::print_json(Json::Object{{"path", path},
                                 {"inode", inode.id()},
                                 {"shard", info.shard()},
                                 {"offset", offset},
                                 {"inline", is_inline},
                                 {"targets", Json::list(targets)}});
    return {};
  }
  std::string data;
  if (is_inline) data = ", data inline in the inode";
  if (is_released(inode)) data = ", data in " + cli::printable(url_of(inode.object()));
  if (!targets.empty()) {
    data = fmt::format(", target{} {}", targets.size() > 1 ? "s" : "", fmt::join(targets, ","));
  }
  cli::say("{}: shard {}{}", path, info.shard(), data);
  return {};
}

Status run(const cli::Arguments& arguments) {
  WEFT_ASSIGN(const std::optional<uint64_t> offset, offset_from(arguments));
  return cli::for_each_operand(arguments, [&](const std::string& path) {
    return show(path, offset, arguments.has("--json"));
  });
}

}  // namespace

cli::Command where() {
  return {.name = "where",
          .operands = "PATH...",
          .summary = "Name the shard that holds an inode, and the targets that hold its data",
          .details = R"("weft df" shows which server has each target.)",
          .flags = {{"--offset", "N", "Only the byte at this offset, such as 4096 or 3G"},
                    cli::json_flag},
          .examples = {"weft where model.bin", "weft where model.bin --offset 3G"},
          .run = run};
}

}  // namespace weft::commands
