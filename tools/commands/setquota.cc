#include "common/config/quantity.h"
#include "tools/cli/progress.h"
#include "tools/cluster/quotas.h"
#include "tools/cluster/survey.h"
#include "tools/commands/commands.h"
#include "tools/host/users.h"
#include "tools/paths/control.h"

namespace weft::commands {
namespace {

// As for lfs, a bare number is of KiB.
Result<uint64_t> parse_block_limit(const std::string& text) {
  const bool bare = !text.empty() && text.find_first_not_of("0123456789. ") == std::string::npos;
  return parse_size(bare ? text + "K" : text);
}

Status read_limits(const cli::Arguments& arguments, pb::SetQuotaRequest& request) {
  for (const char* soft : {"--block-softlimit", "--inode-softlimit"}) {
    if (arguments.value(soft).value_or("0") != "0") {
      return fail(cli::bad_usage, "{}: there are no soft limits; use -B and -I", soft);
    }
  }
  if (const auto text = arguments.value("--block-hardlimit")) {
    WEFT_ASSIGN(const uint64_t bytes, cli::for_flag("--block-hardlimit", parse_block_limit(*text)));
    request.set_bytes(bytes);
  }
  if (const auto text = arguments.value("--inode-hardlimit")) {
    const Result<uint64_t> files = parse_size(*text);
    if (!files) {
      return fail(cli::bad_usage, R"(--inode-hardlimit: "{}" is not a count, such as 5000 or 2M)",
                  *text);
    }
    request.set_files(*files);
  }
  return {};
}

Result<pb::SetQuotaRequest> request_from(const cli::Arguments& arguments) {
  if (arguments.has("--user") == arguments.has("--project")) {
    return fail(cli::bad_usage, "name either a user with -u or a project's directory with -p");
  }
  pb::SetQuotaRequest request;
  WEFT_TRY(read_limits(arguments, request));
  if (const auto user = arguments.value("--user")) {
    if (!request.has_bytes() && !request.has_files()) {
      return fail(cli::bad_usage, "give a limit with -B or -I; 0 lifts one");
    }
    WEFT_ASSIGN(const uint32_t uid, cli::for_flag("--user", parse_user(*user)));
    request.set_user(uid);
  } else {
    WEFT_ASSIGN(const pb::PathInfo path, path_info_of(*arguments.value("--project")));
    request.set_directory(path.inode().id());
  }
  return request;
}

// An inode's number means something else in another cluster, so the directory has the last word.
Result<Contact> contact_for(cli::Arguments arguments) {
  const std::optional<std::string> directory = arguments.value("--project");
  if (!directory) return contact_named_by(arguments);
  if (arguments.operands.empty() && !arguments.has("--cluster")) arguments.operands = {*directory};
  WEFT_ASSIGN(Contact contact, contact_named_by(arguments));
  WEFT_ASSIGN(const pb::MountInfo mount, mount_info_of(*directory));
  if (mount.cluster() != contact.cluster) {
    return fail(EXDEV, "{} is in the cluster {}, not in {}", *directory, mount.cluster(),
                contact.cluster);
  }
  return contact;
}

Status run(const cli::Arguments& arguments) {
  WEFT_ASSIGN(const pb::SetQuotaRequest request, request_from(arguments));
  WEFT_ASSIGN(const Contact contact, contact_for(arguments));
  WEFT_ASSIGN(const auto loop, EventLoop::create());
  WEFT_ASSIGN(const auto node, Node::open_admin(*loop, contact));

  cli::ProgressLine line;
  const auto set = loop->run(set_quota(&node->view(), request, [&line](uint64_t names) {
    line.show(fmt::format("Added {} files to the project", names));
  }));
  if (set) return {};
  return fail(set.error().code, "the quota of {}: {}",
              *arguments.value(request.has_user() ? "--user" : "--project"), set.error().message());
}

}  // namespace

cli::Command setquota() {
  return {
      .name = "setquota",
      .operands = "[PATH]",
      .summary = "Limit the bytes and files of a user or a project",
      .details =
          "PATH is on a mount, or is a cluster's folder. It needs the server key.\n"
          "A limit that is not given stays as it is, and 0 lifts one.",
      .flags = {{"-u,--user", "USER", "A name or a uid"},
                {"-p,--project", "DIR", "A directory on a mount, which becomes a project"},
                {"-B,--block-hardlimit", "SIZE", "Such as 500G; a bare number is of KiB"},
                {"-I,--inode-hardlimit", "COUNT", "Files, directories and other inodes"},
                {"-b,--block-softlimit", "SIZE", ""},
                {"-i,--inode-softlimit", "COUNT", ""},
                cluster_flag},
      .examples = {"weft setquota -p /mnt/weft/vision -B 20T -I 50M",
                   "weft setquota -u 1000 -B 500G /mnt/weft", "weft setquota -p /mnt/weft/speech"},
      .run = run};
}

}  // namespace weft::commands
