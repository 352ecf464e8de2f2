#include <sys/stat.h>
#include <unistd.h>

#include <filesystem>

#include "common/config/quantity.h"
#include "common/layout/account.h"
#include "tools/cli/json.h"
#include "tools/cli/output.h"
#include "tools/commands/commands.h"
#include "tools/host/users.h"
#include "tools/paths/control.h"

namespace weft::commands {
namespace {

using cli::Json;

struct Quota {
  pb::Standing standing;
  std::optional<std::string> name;  // The user's, or the path of the project's directory.

  [[nodiscard]] AccountId account() const { return AccountId{standing.account()}; }
  [[nodiscard]] const char* kind() const { return is_project(account()) ? "project" : "user"; }
};

// None if the path is another name of a file in the project, or the mount starts below its top.
std::optional<std::string> find_above(const std::string& path, uint64_t directory) {
  std::error_code failed;
  struct stat start{};
  std::filesystem::path at = std::filesystem::canonical(path, failed);
  if (failed || ::stat(at.c_str(), &start) != 0) return std::nullopt;
  for (struct stat found = start; found.st_ino != directory;) {
    if (at == at.parent_path()) return std::nullopt;
    at = at.parent_path();
    if (::stat(at.c_str(), &found) != 0 || found.st_dev != start.st_dev) return std::nullopt;
  }
  return at;
}

Result<Quota> quota_of_user(const std::string& path, uint32_t uid) {
  const Result<pb::Standing> standing = user_quota_at(path, uid);
  if (standing.failed_with(EPERM)) return fail(EPERM, "only root may see another user's quota");
  if (!standing) return fail(standing.error());
  // A mount that squashes root answers for another user.
  const uint32_t answered = number_of(AccountId{standing->account()});
  return Quota{.standing = *standing, .name = name_of_user(answered)};
}

// None if the path is in no project.
Result<std::optional<Quota>> quota_of_project(const std::string& path) {
  WEFT_TRY(mount_info_of(path));
  const Result<pb::Standing> standing = project_quota_of(path);
  if (standing.failed_with(ENOENT)) return std::nullopt;
  if (!standing) return fail(standing.error());
  return Quota{.standing = *standing, .name = find_above(path, standing->directory())};
}

Result<std::vector<Quota>> quotas_asked_for(const cli::Arguments& arguments) {
  const std::optional<std::string> user = arguments.value("--user");
  const std::optional<std::string> directory = arguments.value("--project");
  const std::string path =
      arguments.operands.empty() ? directory.value_or(".") : arguments.operands.front();
  std::vector<Quota> quotas;
  if (user || !directory) {
    WEFT_ASSIGN(const uint32_t uid,
                user ? cli::for_flag("--user", parse_user(*user)) : Result<uint32_t>(::geteuid()));
    WEFT_ASSIGN(Quota quota, quota_of_user(path, uid));
    quotas.push_back(std::move(quota));
  }
  if (directory || !user) {
    WEFT_ASSIGN(std::optional<Quota> quota, quota_of_project(directory.value_or(path)));
    if (directory && !quota) {
      return fail(ENOENT, R"({} is in no project; "weft setquota -p" makes one)", *directory);
    }
    if (quota) quotas.push_back(*std::move(quota));
  }
  return quotas;
}

void print_as_json(const std::vector<Quota>& quotas) {
  const auto or_null = [](uint64_t limit) { return limit == 0 ? Json() : Json(limit); };
  Json::Array list;
  for (const Quota& quota : quotas) {
    const pb::Standing& standing = quota.standing;
    list.emplace_back(Json::Object{{"kind", quota.kind()},
                                   {"id", number_of(quota.account())},
                                   {"name", quota.name},
                                   {"used_bytes", standing.used().bytes()},
                                   {"limit_bytes", or_null(standing.limit().bytes())},
                                   {"used_files", standing.used().files()},
                                   {"limit_files", or_null(standing.limit().files())}});
  }
  cli::print_json(Json::Object{{"quotas", std::move(list)}});
}

void print_as_text(const std::vector<Quota>& quotas, bool rounded) {
  const auto size = [rounded](uint64_t bytes) {
    return rounded ? format_rounded_size(bytes) : std::to_string(round_up(bytes, kib) / kib);
  };
  const auto star = [](uint64_t used, uint64_t limit) {
    return limit > 0 && used >= limit ? "*" : "";
  };
  std::vector<std::vector<std::string>> rows{
      {"Kind", "Name", rounded ? "Used" : "1K-blocks", "Limit", "Files", "Limit"}};
  for (const Quota& quota : quotas) {
    const pb::Amount& used = quota.standing.used();
    const pb::Amount& limit = quota.standing.limit();
    rows.push_back({quota.kind(),
                    cli::printable(quota.name.value_or(std::to_string(number_of(quota.account())))),
                    size(used.bytes()) + star(used.bytes(), limit.bytes()),
                    limit.bytes() == 0 ? "-" : size(limit.bytes()),
                    std::to_string(used.files()) + star(used.files(), limit.files()),
                    limit.files() == 0 ? "-" : std::to_string(limit.files())});
  }
  cli::print_table("<<>>>>", rows);
}

Status run(const cli::Arguments& arguments) {
  WEFT_ASSIGN(const std::vector<Quota> quotas, quotas_asked_for(arguments));
  if (arguments.has("--json")) {
    print_as_json(quotas);
  } else {
    print_as_text(quotas, arguments.has("--human-readable"));
  }
  return {};
}

}  // namespace

cli::Command quota() {
  return {.name = "quota",
          .operands = "[PATH]",
          .summary = "Show the usage and the limits of a user or a project",
          .details =
              "PATH is on a mount, and is the working directory unless given. Without -u or -p,\n"
              "it shows your own quota and that of PATH's project. A * marks a limit reached.",
          .flags = {{"-u,--user", "USER", "A name or a uid; only root may ask about others"},
                    {"-p,--project", "DIR", "The project that DIR is in"},
                    {"-h,--human-readable", "", "Print sizes with units"},
                    cli::json_flag},
          .examples = {"weft quota -h /mnt/weft", "weft quota -u 1000 /mnt/weft",
                       "weft quota -h -p /mnt/weft/vision"},
          .run = run};
}

}  // namespace weft::commands
