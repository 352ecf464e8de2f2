#include <fcntl.h>
#include <sys/stat.h>

#include "common/runtime/descriptor.h"
#include "tools/cli/stripe_flags.h"
#include "tools/commands/commands.h"
#include "tools/paths/control.h"

namespace weft::commands {
namespace {

Status create_with_layout(const std::string& path, const pb::LayoutSpec& spec) {
  WEFT_TRY(mount_info_of(parent_of(path)));
  if (!Descriptor(::open(path.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666))) {
    return fail_errno("cannot create " + path);
  }
  // With no wish, the file keeps what its directory handed down.
  if (spec.extents().empty()) return {};
  Status status = set_layout(path, placed_as_in(parent_of(path), spec));
  // EEXIST means that another process has written to the file meanwhile, and it is theirs now.
  if (!status && !status.failed_with(EEXIST)) ::unlink(path.c_str());
  return status;
}

Status apply(const std::string& path, const pb::LayoutSpec& spec, bool directories_only) {
  struct stat found{};
  if (::stat(path.c_str(), &found) != 0) {
    if (errno != ENOENT || directories_only) return fail_errno(path);
    return create_with_layout(path, spec);
  }
  if (directories_only && !S_ISDIR(found.st_mode)) {
    return fail(ENOTDIR, "-d drops a directory's default, and {} is not a directory", path);
  }
  return set_layout(path, S_ISDIR(found.st_mode) ? spec : placed_as_in(parent_of(path), spec));
}

Status run(const cli::Arguments& arguments) {
  WEFT_ASSIGN(const pb::LayoutSpec spec, cli::layout_from(arguments));
  return cli::for_each_operand(arguments, [&](const std::string& path) {
    return apply(path, spec, arguments.has("--delete"));
  });
}

}  // namespace

cli::Command setstripe() {
  return {
      .name = "setstripe",
      .operands = "PATH...",
      .summary = "Set the layout of a new or empty file, or a directory's default",
      .details =
          "A missing PATH is created as an empty file. Flags apply to the extent that\n"
          "the last -E began, and later extents inherit -c, -S and -p.",
      .flags = cli::stripe_flags(),
      .examples = {"weft setstripe -c -1 -S 4M checkpoints", "weft setstripe -o 0,2-3 model.bin",
                   "weft setstripe -E 64M -c 1 -E 1G -c 4 -E -1 -c -1 -p fast datasets",
                   "weft setstripe -d checkpoints"},
      .run = run};
}

}  // namespace weft::commands
