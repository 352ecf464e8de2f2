#include <sys/stat.h>
#include <sys/statvfs.h>

#include <condition_variable>
#include <deque>
#include <filesystem>
#include <mutex>
#include <thread>

#include "common/config/quantity.h"
#include "tools/cli/json.h"
#include "tools/cli/output.h"
#include "tools/cli/plural.h"
#include "tools/cli/progress.h"
#include "tools/cluster/survey.h"
#include "tools/commands/commands.h"
#include "tools/paths/control.h"
#include "tools/paths/tier_place.h"
#include "tools/tier/admin.h"
#include "tools/tier/rules.h"

namespace weft::commands {
namespace {

using cli::Json;
using Move = pb::MoveRequest;

constexpr int64_t stock_jobs = 32;

struct File {
  std::string path;
  uint64_t size = 0;
  TierPlace place;
};

// Finds the files that operands stand for. It follows no symlink below them, enters no other mount,
// and passes over what is removed meanwhile.
struct Walk {
  void operands(const cli::Arguments& arguments) const {
    for (const std::string& path : arguments.operands) {
      if (const Status done = operand(path); !done) failed(path, done.error());
    }
  }

  Status operand(const std::string& path) const {
    struct stat found{};
    if (::stat(path.c_str(), &found) != 0) return fail(errno);
    WEFT_TRY(mount_info_of(path));
    // The mount cannot tell that it is reached through a read-only bind.
    struct statvfs volume{};
    if (changes && ::statvfs(path.c_str(), &volume) != 0) return fail(errno);
    if ((volume.f_flag & ST_RDONLY) != 0) return fail(EROFS);
    TierPlace place;
    if (needs_places) {
      WEFT_ASSIGN(place, tier_place_of(path));
    }
    if (S_ISDIR(found.st_mode)) return tree(path, place, found.st_dev);
    if (!S_ISREG(found.st_mode)) return fail(EINVAL, "it is not a regular file");
    visit({path, static_cast<uint64_t>(found.st_size), place});
    return {};
  }

  Status tree(const std::string& path, TierPlace place, dev_t device) const {
    if (needs_places) {
      WEFT_ASSIGN(const pb::PathInfo info, path_info_of(path));
      if (info.inode().has_attachment()) place = {info.inode().id(), info.inode().attachment(), ""};
    }
    std::error_code error;
    for (std::filesystem::directory_iterator next(path, error), end;
         !error && next != end && going(); next.increment(error)) {
      const std::string below = next->path();
      struct stat found{};
      Status done;
      if (::lstat(below.c_str(), &found) != 0) {
        done = fail(errno);
      } else if (found.st_dev == device && S_ISDIR(found.st_mode)) {
        done = tree(below, place.below(next->path().filename()), device);
      } else if (found.st_dev == device && S_ISREG(found.st_mode)) {
        visit({below, static_cast<uint64_t>(found.st_size), place.below(next->path().filename())});
      }
      if (!done && !done.failed_with(ENOENT) && !done.failed_with(ESTALE)) {
        failed(below, done.error());
      }
    }
    if (error) return fail(error.value());
    return {};
  }

  bool changes = false;
  bool needs_places = false;
  std::function<void(File)> visit;
  std::function<void(const std::string&, const Error&)> failed;
  std::function<bool()> going = [] { return true; };
};

struct Verb {
  Move::Action action;
  std::string_view name;
  const char* done;
  const char* summary;
};

// Keeps many files with the servers at once, each on a thread that waits for it.
class Crew : Pinned {
 public:
  Crew(Verb verb, size_t jobs, bool as_json) : verb_(verb), jobs_(jobs), as_json_(as_json) {}

  void add(File file) {
    std::unique_lock lock(mutex_);
    taken_.wait(lock, [this] { return queue_.size() < jobs_; });
    queue_.push_back(std::move(file));
    if (threads_.size() < jobs_) threads_.emplace_back(&Crew::work, this);
    added_.notify_one();
  }

  void report(const std::string& path, uint64_t size, const Status& outcome) {
    const std::scoped_lock lock(mutex_);
    ++(outcome ? done_ : failed_);
    if (outcome) bytes_ += size;
    if (outages_ < tier::max_outages) {
      outages_ = !outcome && tier::is_outage(outcome.error()) ? outages_ + 1 : 0;
    }
    if (!outcome || as_json_) progress_.erase();
    if (!outcome) {
      cli::warn(cli::printable(
          fmt::format("cannot {} {}: {}", verb_.name, path, outcome.error().message())));
    }
    if (as_json_) {
      cli::print_json(Json::Object{{"path", path},
                                   {"result", outcome ? verb_.done : "failed"},
                                   {"cause", outcome ? Json() : Json(outcome.error().message())}});
    }
    progress_.show(fmt::format("{} {}, {}", done_, verb_.done, format_rounded_size(bytes_)));
  }

  bool is_going() {
    const std::scoped_lock lock(mutex_);
    return outages_ < tier::max_outages;
  }

  Status finish() {
    {
      const std::scoped_lock lock(mutex_);
      ending_ = true;
    }
    added_.notify_all();
    for (std::thread& thread : threads_) thread.join();
    progress_.erase();
    if (!is_going()) cli::warn("gave up, since any other file would fail in the same way");
    if (!as_json_) {
      cli::say("{} {} ({}){}.", verb_.summary, cli::counted(done_, "file"),
               format_rounded_size(bytes_),
               failed_ == 0 ? "" : fmt::format("; {} failed", failed_));
    }
    if (failed_ > 0) return fail(cli::already_reported);
    return {};
  }

 private:
  std::optional<File> take() {
    std::unique_lock lock(mutex_);
    added_.wait(lock, [this] { return ending_ || !queue_.empty(); });
    if (queue_.empty()) return std::nullopt;
    File file = std::move(queue_.front());
    queue_.pop_front();
    taken_.notify_one();
    return file;
  }

  void work() {
    while (const std::optional<File> file = take()) {
      if (is_going())
        report(file->path, file->size, move_path(file->path, verb_.action, file->place));
    }
  }

  Verb verb_;
  size_t jobs_;
  bool as_json_;
  std::vector<std::thread> threads_;
  std::mutex mutex_;  // Guards all that follows, and the output.
  std::condition_variable added_;
  std::condition_variable taken_;
  std::deque<File> queue_;
  bool ending_ = false;
  uint64_t done_ = 0;
  uint64_t failed_ = 0;
  uint64_t bytes_ = 0;
  int outages_ = 0;
  cli::ProgressLine progress_;
};

Status move_all(Verb verb, const cli::Arguments& arguments) {
  WEFT_ASSIGN(const auto jobs, arguments.integer("--jobs", 1, 256));
  Crew crew(verb, jobs.value_or(stock_jobs), arguments.has("--json"));
  const Walk walk{.changes = verb.action != Move::FETCH,
                  .needs_places = verb.action == Move::ARCHIVE,
                  .visit = [&](File file) { crew.add(std::move(file)); },
                  .failed = [&](const std::string& path,
                                const Error& error) { crew.report(path, 0, fail(error)); },
                  .going = [&] { return crew.is_going(); }};
  walk.operands(arguments);
  return crew.finish();
}

Status show_file(const std::string& path, bool as_json) {
  WEFT_ASSIGN(const pb::PathInfo info, path_info_of(path));
  const pb::Inode& inode = info.inode();
  const char* state = is_archived(inode) ? "archived" : "resident";
  if (inode.content() == pb::Inode::OBJECT) state = is_lost(inode) ? "lost" : "released";
  std::optional<std::string> url;
  if (is_archived(inode)) url = url_of(inode.object());
  if (as_json) {
    cli::print_json(
        Json::Object{{"path", path}, {"state", state}, {"size", inode.size()}, {"url", url}});
  } else {
    cli::say("{:8}  {}{}", state, cli::printable(path), url ? "  " + cli::printable(*url) : "");
  }
  return {};
}

Status show_all(const cli::Arguments& arguments) {
  Status shown;
  const auto failed = [&shown](const std::string& path, const Error& error) {
    cli::warn(cli::printable(fmt::format("{}: {}", path, error.message())));
    shown = fail(cli::already_reported);
  };
  const auto visit = [&](const File& file) {
    const Status one = show_file(file.path, arguments.has("--json"));
    if (!one) failed(file.path, one.error());
  };
  Walk{.visit = visit, .failed = failed}.operands(arguments);
  return shown;
}

struct Action {
  std::string_view name;
  std::vector<std::string_view> flags;  // Besides --json.
  std::function<Status(const cli::Arguments&)> run;
};

std::vector<Action> actions() {
  const std::vector<std::string_view> of_store{"--endpoint", "--region", "--profile", "--anonymous",
                                               "--cluster"};
  const auto moving = [](Verb verb) {
    return Action{verb.name, {"--jobs", "--recursive"}, std::bind_front(move_all, verb)};
  };
  return {{"attach", of_store, tier::attach},
          {"import", of_store, tier::import_prefix},
          {"detach", {"--cluster"}, tier::detach},
          {"policy",
           {"--archive-after", "--release-after", "--release-above", "--cluster"},
           tier::policy},
          moving({Move::ARCHIVE, "archive", "archived", "Archived"}),
          moving({Move::RELEASE, "release", "released", "Released"}),
          moving({Move::FETCH, "fetch", "fetched", "Fetched"}),
          {"status", {"--recursive"}, show_all}};
}

Status run(const cli::Arguments& arguments) {
  const std::vector<Action> all = actions();
  const auto action = std::ranges::find(all, arguments.operands[0], &Action::name);
  if (action == all.end()) {
    return fail(cli::bad_usage,
                "say attach, import, detach, policy, archive, release, fetch or status");
  }
  for (const cli::Arguments::Given& flag : arguments.flags) {
    if (flag.key != "--json" && std::ranges::count(action->flags, flag.key) == 0) {
      return fail(cli::bad_usage, "{} does not take {}", action->name, flag.key);
    }
  }
  cli::Arguments rest = arguments;
  rest.operands.erase(rest.operands.begin());
  return action->run(rest);
}

}  // namespace

cli::Command tier() {
  return {
      .name = "tier",
      .operands = "ACTION PATH...",
      .summary = "Move files between Weft and S3 object storage",
      .details =
          "attach DIR URL   Ties a directory to s3://BUCKET/PREFIX; \"detach DIR\" ends that\n"
          "import URL DIR   Attaches, and shows each object as a file that a read fetches\n"
          "policy DIR       Sets or shows what the servers archive and release by themselves\n"
          "archive PATH...  Writes each file as a plain object, under its own path\n"
          "release PATH...  Frees the space of files whose objects are verified\n"
          "fetch PATH...    Brings released files back ahead of their readers\n"
          "status PATH...   Says whether each file is resident, archived or released\n\n"
          "The first three take the server key. A directory stands for all files below it. The\n"
          "servers move the data, with the credentials of their own AWS variables and files.",
      .flags = {{"--endpoint", "URL", "The store; else as the servers' AWS settings say"},
                {"--region", "NAME", "The same, for the region"},
                {"--profile", "NAME", "The same, for the profile in the servers' AWS files"},
                {"--anonymous", "", "Sign no request, for a public bucket"},
                {"--archive-after", "AGE", "Archive what was last written this long ago, or off"},
                {"--release-after", "AGE", "Release what was last written or fetched so, or off"},
                {"--release-above", "LIMIT",
                 "Release the oldest above 80% of the cluster, or 10T in DIR; or off"},
                {"-j,--jobs", "N", "Files to move at once (default: 32)"},
                {"-r,--recursive", "", ""},
                cluster_flag,
                cli::json_flag},
      .examples = {"weft tier import s3://corpus/web /mnt/weft/web",
                   "weft tier attach /mnt/weft/runs s3://runs --endpoint https://minio.lab:9000",
                   "weft tier archive runs/old && weft tier release runs/old",
                   "weft tier policy /mnt/weft/runs --archive-after 1h --release-above 80%"},
      .run = run};
}

}  // namespace weft::commands
