#include "tools/tier/admin.h"

#include <sys/stat.h>

#include "common/cluster/movers.h"
#include "common/config/quantity.h"
#include "common/proto/tier_methods.h"
#include "server/object/object.h"
#include "tools/cli/json.h"
#include "tools/cli/output.h"
#include "tools/cli/progress.h"
#include "tools/cluster/survey.h"
#include "tools/paths/control.h"

namespace weft::tier {
namespace {

using cli::Json;

constexpr size_t movers_to_try = 3;

// A mover that gets no answer from the store says so within this many deadlines.
constexpr int deadlines_per_call = 6;

std::string url_of(const pb::Attachment& attachment) {
  return "s3://" + attachment.bucket() + "/" + attachment.prefix();
}

// An administrator's line to the cluster that a path is in.
class Admin {
 public:
  // An inode's number means something else in another cluster, so the path has the last word.
  static Result<Admin> open(cli::Arguments arguments, const std::string& path) {
    WEFT_ASSIGN(const pb::MountInfo mount, mount_info_of(path));
    arguments.operands.clear();
    if (!arguments.has("--cluster")) arguments.operands = {path};
    WEFT_ASSIGN(const Contact contact, contact_named_by(arguments));
    if (mount.cluster() != contact.cluster) {
      return fail(EXDEV, "{} is in the cluster {}, not in {}", path, mount.cluster(),
                  contact.cluster);
    }
    Admin admin;
    WEFT_ASSIGN(admin.loop_, EventLoop::create());
    WEFT_ASSIGN(admin.node_, Node::open_admin(*admin.loop_, contact));
    WEFT_TRY(admin.loop_->run(admin.node_->view().refresh()));
    return admin;
  }

  Status set(InodeId directory, const pb::Attachment* attachment) {
    pb::AttachRequest request;
    request.set_inode(raw(directory));
    if (attachment != nullptr) *request.mutable_attachment() = *attachment;
    return loop_->run(status_of(node_->view().call(method::attach, home_of(directory), request)));
  }

  template <class Request, class Reply>
  Result<Reply> ask_mover(const Method<Request, Reply>& method, InodeId about,
                          const Request& request) {
    return loop_->run(ask(&node_->view(), method, about, request));
  }

 private:
  template <class Request, class Reply>
  static Task<Result<Reply>> ask(ClusterView* view, Method<Request, Reply> method, InodeId about,
                                 Request request) {
    for (size_t tried = 1;; ++tried) {
      WEFT_CO_ASSIGN(const NodeId mover, mover_for(view->map(), about, tried - 1));
      // A silence has the map refreshed, which may show that the mover is down.
      const auto is_up = [view, mover] {
        return std::ranges::any_of(view->map().targets(), [mover](const auto& target) {
          return target.second.node == mover && !target.second.down;
        });
      };
      auto reply = co_await view->endpoint().call(
          method, mover, request,
          {.timeout = deadlines_per_call * view->endpoint().timeout(), .wanted = is_up});
      if (!reply.failed_with(EREMCHG) || tried == movers_to_try) co_return reply;
    }
  }

  std::unique_ptr<EventLoop> loop_;
  std::unique_ptr<Node> node_;
};

Result<pb::Inode> directory_at(const std::string& path) {
  WEFT_ASSIGN(const pb::PathInfo info, path_info_of(path));
  if (!S_ISDIR(info.inode().mode())) return fail(ENOTDIR, "{} is not a directory", path);
  return info.inode();
}

Failure not_attached(const std::string& path) {
  return fail(ENOENT, R"({} is not attached to a bucket; see "weft tier attach")", path);
}

struct Operands {
  std::string directory;
  std::optional<s3::Location> location;
};

Result<Operands> operands_of(const cli::Arguments& arguments, bool takes_url) {
  Operands found;
  for (const std::string& operand : arguments.operands) {
    if (takes_url && operand.contains("://") && !found.location) {
      WEFT_ASSIGN(found.location, cli::for_flag("URL", s3::parse_location(operand)));
    } else if (found.directory.empty()) {
      found.directory = operand;
    } else {
      return fail(cli::bad_usage, "name one directory{}",
                  takes_url ? ", and one s3://BUCKET/PREFIX" : "");
    }
  }
  if (found.directory.empty()) return fail(cli::bad_usage, "name a directory");
  return found;
}

// What is not given stays as it was.
Result<pb::Attachment> attachment_for(const cli::Arguments& arguments, const Operands& operands,
                                      const pb::Inode& directory) {
  pb::Attachment wanted = directory.attachment();
  if (const auto& location = operands.location) {
    wanted.set_bucket(location->bucket);
    const bool whole = location->key.empty() || location->key.ends_with('/');
    wanted.set_prefix(whole ? location->key : location->key + "/");
  } else if (!directory.has_attachment()) {
    return fail(cli::bad_usage, "name the bucket, as s3://BUCKET/PREFIX");
  }
  if (directory.has_attachment() && url_of(wanted) != url_of(directory.attachment())) {
    return fail(EEXIST, R"({} is attached to {}; "weft tier detach" comes first)",
                operands.directory, cli::printable(url_of(directory.attachment())));
  }
  pb::ObjectStore& store = *wanted.mutable_store();
  store.set_endpoint(arguments.value("--endpoint").value_or(store.endpoint()));
  store.set_region(arguments.value("--region").value_or(store.region()));
  store.set_profile(arguments.value("--profile").value_or(store.profile()));
  store.set_anonymous(arguments.has("--anonymous") || store.anonymous());
  return wanted;
}

struct Attached {
  Admin admin;
  std::string path;
  InodeId directory{};
  pb::Attachment attachment;
};

// Nothing is made or changed until a server has listed the bucket.
Result<Attached> attach_directory(const cli::Arguments& arguments) {
  WEFT_ASSIGN(const Operands operands, operands_of(arguments, true));
  const std::string& path = operands.directory;
  Result<pb::Inode> directory = directory_at(path);
  const bool is_new = directory.failed_with(ENOENT);
  if (!is_new) WEFT_TRY(directory);
  WEFT_ASSIGN(const pb::Attachment attachment,
              attachment_for(arguments, operands, directory.value_or(pb::Inode())));
  WEFT_ASSIGN(Admin admin, Admin::open(arguments, is_new ? parent_of(path) : path));
  if (const auto probed = admin.ask_mover(method::probe_bucket, root_inode, attachment); !probed) {
    return fail(probed.error().code, "the servers cannot list {}: {}",
                cli::printable(url_of(attachment)), cli::printable(probed.error().message()));
  }
  if (is_new) {
    if (::mkdir(path.c_str(), ACCESSPERMS) != 0) return fail_errno("cannot create " + path);
    directory = directory_at(path);
    WEFT_TRY(directory);
  }
  const InodeId id{directory->id()};
  WEFT_TRY(admin.set(id, &attachment));
  return Attached{std::move(admin), path, id, attachment};
}

Result<std::optional<uint64_t>> age_from(const cli::Arguments& arguments, std::string_view flag,
                                         std::optional<uint64_t> before) {
  const std::optional<std::string> text = arguments.value(flag);
  if (!text) return before;
  if (*text == "off") return std::nullopt;
  WEFT_ASSIGN(const Duration age, cli::for_flag(flag, parse_duration(*text)));
  return age / 1ms;
}

template <class Number>
std::optional<uint64_t> given(bool has, Number value) {
  return has ? std::optional<uint64_t>(value) : std::nullopt;
}

Status edit_policy(const cli::Arguments& arguments, pb::TierPolicy& policy) {
  WEFT_ASSIGN(const auto archive,
              age_from(arguments, "--archive-after",
                       given(policy.has_archive_after_ms(), policy.archive_after_ms())));
  WEFT_ASSIGN(const auto release,
              age_from(arguments, "--release-after",
                       given(policy.has_release_after_ms(), policy.release_after_ms())));
  archive ? policy.set_archive_after_ms(*archive) : policy.clear_archive_after_ms();
  release ? policy.set_release_after_ms(*release) : policy.clear_release_after_ms();

  const std::optional<std::string> limit = arguments.value("--release-above");
  if (!limit) return {};
  policy.clear_release_above_percent();
  policy.clear_release_above_bytes();
  if (limit->ends_with('%')) {
    const std::string number = limit->substr(0, limit->size() - 1);
    WEFT_ASSIGN(const int64_t percent,
                cli::for_flag("--release-above", parse_integer(number, 0, 100)));
    policy.set_release_above_percent(static_cast<uint32_t>(percent));
  } else if (*limit != "off") {
    WEFT_ASSIGN(const uint64_t bytes, cli::for_flag("--release-above", parse_size(*limit)));
    policy.set_release_above_bytes(bytes);
  }
  return {};
}

void show(const std::string& path, const pb::Attachment& attachment, bool as_json) {
  const pb::TierPolicy& policy = attachment.policy();
  const auto archive = given(policy.has_archive_after_ms(), policy.archive_after_ms());
  const auto release = given(policy.has_release_after_ms(), policy.release_after_ms());
  const auto percent = given(policy.has_release_above_percent(), policy.release_above_percent());
  const auto bytes = given(policy.has_release_above_bytes(), policy.release_above_bytes());
  if (as_json) {
    cli::print_json(Json::Object{{"path", path},
                                 {"url", url_of(attachment)},
                                 {"endpoint", attachment.store().endpoint()},
                                 {"archive_after_ms", archive},
                                 {"release_after_ms", release},
                                 {"release_above_percent", percent},
                                 {"release_above_bytes", bytes}});
    return;
  }
  cli::say("{} is attached to {}", cli::printable(path), cli::printable(url_of(attachment)));
  if (archive) cli::say("  archive after {}", format_duration(*archive * 1ms));
  if (release) cli::say("  release after {}", format_duration(*release * 1ms));
  if (percent) cli::say("  release while the cluster is over {}% full", *percent);
  if (bytes) cli::say("  release while its files take over {}", format_rounded_size(*bytes));
}

}  // namespace

Status attach(const cli::Arguments& arguments) {
  WEFT_ASSIGN(const Attached attached, attach_directory(arguments));
  show(attached.path, attached.attachment, arguments.has("--json"));
  return {};
}

Status detach(const cli::Arguments& arguments) {
  WEFT_ASSIGN(const Operands operands, operands_of(arguments, false));
  WEFT_ASSIGN(const pb::Inode directory, directory_at(operands.directory));
  if (!directory.has_attachment()) return not_attached(operands.directory);
  WEFT_ASSIGN(Admin admin, Admin::open(arguments, operands.directory));
  WEFT_TRY(admin.set(InodeId{directory.id()}, nullptr));
  if (arguments.has("--json")) {
    cli::print_json(Json::Object{{"path", operands.directory}, {"url", Json()}});
  }
  return {};
}

Status import_prefix(const cli::Arguments& arguments) {
  WEFT_ASSIGN(Attached attached, attach_directory(arguments));
  pb::ImportRequest request;
  request.set_directory(raw(attached.directory));
  uint64_t files = 0;
  uint64_t bytes = 0;
  uint64_t present = 0;
  uint64_t skipped = 0;
  Json::Array refusals;
  cli::ProgressLine progress;
  for (bool more = true; more;) {
    const auto page = attached.admin.ask_mover(method::import_page, attached.directory, request);
    progress.erase();
    if (!page) {
      return fail(page.error().code, "the import stopped after {} files, and can be run again: {}",
                  files, cli::printable(page.error().message()));
    }
    files += page->files();
    bytes += page->bytes();
    present += page->present();
    skipped += page->refusals_size();
    for (const auto& refusal : page->refusals()) {
      if (arguments.has("--json")) {
        refusals.emplace_back(Json::Object{{"key", refusal.key()}, {"cause", refusal.cause()}});
      } else {
        cli::warn(cli::printable(fmt::format("skipped {}: {}", refusal.key(), refusal.cause())));
      }
    }
    progress.show(fmt::format("{} objects", files + present + skipped));
    more = page->has_next();
    *request.mutable_from() = page->next();
  }
  progress.erase();
  if (arguments.has("--json")) {
    cli::print_json(Json::Object{{"path", attached.path},
                                 {"url", url_of(attached.attachment)},
                                 {"files", files},
                                 {"bytes", bytes},
                                 {"present", present},
                                 {"skipped", std::move(refusals)}});
  } else {
    cli::say("Imported {} ({}); {} present already; {} skipped.", files, format_rounded_size(bytes),
             present, skipped);
  }
  return {};
}

Status policy(const cli::Arguments& arguments) {
  WEFT_ASSIGN(const Operands operands, operands_of(arguments, false));
  WEFT_ASSIGN(const pb::Inode directory, directory_at(operands.directory));
  pb::Attachment attachment = directory.attachment();
  WEFT_TRY(edit_policy(arguments, *attachment.mutable_policy()));
  if (!directory.has_attachment()) return not_attached(operands.directory);
  if (attachment.policy().ByteSizeLong() == 0) attachment.clear_policy();
  if (arguments.has("--archive-after") || arguments.has("--release-after") ||
      arguments.has("--release-above")) {
    WEFT_ASSIGN(Admin admin, Admin::open(arguments, operands.directory));
    WEFT_TRY(admin.set(InodeId{directory.id()}, &attachment));
  }
  show(operands.directory, attachment, arguments.has("--json"));
  return {};
}

}  // namespace weft::tier
