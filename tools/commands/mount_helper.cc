// mount.weft, which mount(8) runs for "-t weft" and for such a line of fstab.
#include <algorithm>
#include <array>

#include "tools/cli/output.h"
#include "tools/cluster/folder.h"
#include "tools/commands/commands.h"
#include "tools/host/files.h"
#include "tools/host/mount_table.h"

namespace weft::commands {
namespace {

// They are for mount(8) and systemd, or say what every Weft mount is.
constexpr auto idle_options = std::to_array<std::string_view>(
    {"defaults", "auto", "noauto", "nofail", "_netdev", "nouser", "comment", "exec", "async",
     "nosuid", "nodev", "noatime", "nodiratime", "relatime"});

// As flags of "weft mount".
Result<std::vector<std::string>> translate(const cli::Arguments& arguments) {
  std::vector<std::string> words;
  bool read_only = false;
  for (const std::string& list : arguments.values("--options")) {
    for (const std::string& option : cli::split(list, ',')) {
      const std::string name = option.substr(0, option.find('='));
      if (name == "key" || name == "subdir" || name == "log" || name == "metrics" ||
          name == "cache" || name == "cache-size") {
        if (option.size() <= name.size() + 1)
          return fail(cli::bad_usage, "{}= needs a value", name);
        words.push_back("--" + option);
      } else if (option == "ro" || option == "rw") {
        read_only = option == "ro";
      } else if (option == "remount") {
        return fail(cli::bad_usage, "a mount's options cannot change; unmount it first");
      } else if (std::ranges::count(idle_options, name) == 0 && !name.starts_with("x-") &&
                 !name.starts_with("X-") && !arguments.has("--sloppy")) {
        return fail(cli::bad_usage, R"(Weft has no mount option "{}")", cli::printable(name));
      }
    }
  }
  if (read_only) words.emplace_back("--read-only");
  return words;
}

Status run(const cli::Arguments& arguments) {
  WEFT_ASSIGN(std::vector<std::string> words, translate(arguments));
  WEFT_ASSIGN(const Config config, load_cluster(arguments.operands[0]));
  WEFT_ASSIGN(const std::string path, resolve_path(arguments.operands[1]));
  if (arguments.has("--fake")) return {};
  // The mount table names the cluster and not its config, so "mount -a" cannot tell by itself.
  WEFT_ASSIGN(const bool mounted, clear_dead_mounts(path, config.cluster));
  if (mounted) {
    cli::warn(fmt::format("{} is already mounted, and keeps the options that it has", path));
    return {};
  }
  words.insert(words.end(), {config.path, path});
  WEFT_ASSIGN(const std::optional<cli::Arguments> translated, cli::parse(mount(), words));
  return mount().run(translated.value_or(cli::Arguments()));
}

}  // namespace

cli::Command mount_helper() {
  return {.name = "mount.weft",
          .operands = "CONFIG PATH",
          .summary = "Mount a cluster for mount(8) and fstab",
          .details =
              "The options ro, key=FILE, subdir=PATH, log=FILE, metrics=HOST:PORT, cache=DIR and\n"
              "cache-size=SIZE stand for the flags of \"weft mount\". In fstab, give _netdev,\n"
              "nofail and x-systemd.after=network-online.target, so that the network comes first\n"
              "and goes last. It exits 1 for bad usage, and 32 if it cannot mount.",
          .flags = {{"-o,--options", "LIST", "Options, with commas between them"},
                    {"-s,--sloppy", "", "Ignore unknown options"},
                    {"-f,--fake", "", "Check the options and the config, and mount nothing"},
                    {"-n,--no-mtab", "", ""},
                    {"-v,--verbose", "", ""},
                    {"-t,--types", "TYPE", ""}},
          .examples = {"mount -t weft /etc/weft/cluster.toml /mnt/weft",
                       "mount -t weft -o ro,subdir=/datasets /etc/weft/cluster.toml /datasets"},
          .run = run};
}

}  // namespace weft::commands
