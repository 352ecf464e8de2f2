#include <sys/stat.h>

#include <algorithm>
#include <filesystem>

#include <fmt/chrono.h>

#include "common/config/quantity.h"
#include "common/trust/key_file.h"
#include "tools/cli/json.h"
#include "tools/cli/output.h"
#include "tools/cluster/survey.h"
#include "tools/commands/commands.h"
#include "tools/paths/control.h"

namespace weft::commands {
namespace {

using cli::Json;

constexpr Duration longest_life = 24h * 365 * 100;

Result<Config> config_named_by(const cli::Arguments& arguments) {
  const char* variable = std::getenv("WEFT_CLUSTER");
  const std::string path =
      arguments.value("--cluster").value_or(variable != nullptr ? variable : "");
  if (path.empty()) return fail(cli::bad_usage, "name the cluster by --cluster or WEFT_CLUSTER");
  WEFT_ASSIGN(Config config, load_cluster(path));
  if (config.keys.empty()) return fail(EINVAL, R"({} has keys = "none")", config.path);
  return config;
}

Status check_name(std::string_view name) {
  const auto is_plain = [](unsigned char c) {
    return std::isalnum(c) != 0 || c == '-' || c == '_' || c == '.';
  };
  if (!name.empty() && name.size() <= max_key_name_size && std::ranges::all_of(name, is_plain)) {
    return {};
  }
  return fail(cli::bad_usage,
              R"(--name: a key's name is up to {} letters, digits, "-", "_" or ".")",
              max_key_name_size);
}

// A project's files all bear its id, so a shard can tell what is inside without a walk.
Status confine(const Config& config, const std::string& path, Rights& rights) {
  WEFT_ASSIGN(const pb::MountInfo mount, mount_info_of(path));
  if (mount.cluster() != config.cluster) {
    return fail(EXDEV, "{} is on cluster {}, and not {}", path, mount.cluster(), config.cluster);
  }
  WEFT_ASSIGN(const pb::PathInfo info, path_info_of(path));
  if (!S_ISDIR(info.inode().mode())) return fail(ENOTDIR, "{} is not a directory", path);
  if (InodeId{info.inode().id()} == root_inode) return {};
  // Only the registry knows a project's top. While a tree joins, ids differ at other places too.
  const Result<pb::Standing> project = project_quota_of(path);
  if (project.failed_with(ENOENT)) {
    return fail(EINVAL, R"({} is not a project; make it one with "weft setquota -p {}")", path,
                cli::shell_word(path));
  }
  WEFT_TRY(project);
  if (project->directory() != info.inode().id()) {
    return fail(EINVAL, "{} is inside a project; name the project's own directory", path);
  }
  rights.root = InodeId{info.inode().id()};
  rights.project = info.inode().project();
  return {};
}

Status make(const cli::Arguments& arguments, const std::string& path) {
  Rights rights{
      .name = arguments.value("--name").value_or(std::filesystem::path(path).stem().string()),
      .serial = SystemClock().random() | 2,
      .read_only = arguments.has("--read-only"),
      .squash_root = arguments.has("--root-squash")};
  WEFT_TRY(check_name(rights.name));
  if (const auto text = arguments.value("--expires")) {
    WEFT_ASSIGN(const Duration life, cli::for_flag("--expires", parse_duration(*text)));
    if (life < 1s || life > longest_life) {
      return fail(cli::bad_usage, "--expires: it is from 1 s to 100 years");
    }
    rights.expires = std::chrono::ceil<std::chrono::seconds>(SystemClock().wall_time() + life);
  }
  WEFT_ASSIGN(const Config config, config_named_by(arguments));
  WEFT_ASSIGN(const Key server, find_server_key(config.keys));
  if (const auto subdir = arguments.value("--subdir")) WEFT_TRY(confine(config, *subdir, rights));
  return write_key(path, server.client_key(rights));
}

Status show(const cli::Arguments& arguments, const std::string& path) {
  WEFT_ASSIGN(const Key key, read_key(path));
  const Rights& rights = key.rights();
  const bool server = rights.level == Needs::server_key;
  std::optional<int64_t> expires;
  if (rights.expires) expires = rights.expires->time_since_epoch() / 1s;
  if (arguments.has("--json")) {
    cli::print_json(Json::Object{{"kind", server ? "server" : "client"},
                                 {"name", rights.name},
                                 {"read_only", rights.read_only},
                                 {"root_squash", rights.squash_root},
                                 {"project", rights.confined() ? Json(rights.project) : Json()},
                                 {"expires_unix_seconds", expires}});
    return {};
  }
  std::string line = name_of(rights.level);
  if (!server) line += fmt::format(R"( named "{}")", printable(rights.name));
  if (rights.read_only) line += ", read-only";
  if (rights.squash_root) line += ", with root squashed";
  if (rights.confined()) line += fmt::format(", for project {} only", rights.project);
  if (expires) line += fmt::format(", until {:%F %T} UTC", fmt::gmtime(*expires));
  cli::say("{} is {}", printable(path), line);
  return {};
}

Status run(const cli::Arguments& arguments) {
  const std::string& action = arguments.operands[0];
  if (action == "init" && arguments.operands.size() == 1) {
    WEFT_ASSIGN(const Config config, config_named_by(arguments));
    return create_keys(config.keys);
  }
  if ((action != "new" && action != "show") || arguments.operands.size() != 2) {
    return fail(cli::bad_usage, R"(say "init", "new FILE" or "show FILE")");
  }
  if (action == "new") WEFT_TRY(make(arguments, arguments.operands[1]));
  return show(arguments, arguments.operands[1]);
}

}  // namespace

cli::Command key() {
  return {
      .name = "key",
      .operands = "ACTION [FILE]",
      .summary = "Make a client key with limits, or show what a key allows",
      .details =
          "\"new FILE\" makes a client key from the server key. The servers enforce its limits,\n"
          "and need not be told of it. \"show FILE\" describes a key, without its secret. "
          "\"init\"\n"
          "makes the first keys for a config that was written by hand.",
      .flags = {{"--cluster", "CONFIG", "The cluster; else $WEFT_CLUSTER"},
                {"--name", "NAME",
                 "What lists of clients and revoked_keys call it (default: FILE's)"},
                {"-r,--read-only", "", "It changes nothing"},
                {"--root-squash", "", "Root is nobody, and root's files are out of reach"},
                {"--subdir", "PATH", "It reaches only this project directory, on a mount"},
                {"--expires", "DURATION", "It stops working after this long, such as 720h"},
                cli::json_flag},
      .examples =
          {"weft key new vision.key --cluster /etc/weft --subdir /mnt/weft/vision --root-squash",
           "weft key show vision.key"},
      .run = run};
}

}  // namespace weft::commands
