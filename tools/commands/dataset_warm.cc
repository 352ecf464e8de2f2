#include "tools/commands/dataset_warm.h"

#include <linux/limits.h>
#include <unistd.h>

#include <cstdio>
#include <filesystem>

#include "common/config/quantity.h"
#include "tools/cli/json.h"
#include "tools/cli/output.h"
#include "tools/cli/plural.h"
#include "tools/cli/progress.h"
#include "tools/paths/warmer.h"

namespace weft::commands {
namespace {

constexpr int64_t stock_jobs = 16;
constexpr int64_t max_jobs = 256;
constexpr Duration log_interval = 5s;
constexpr std::string_view byte_order_mark = "\xEF\xBB\xBF";

struct Close {
  void operator()(std::FILE* file) const { std::fclose(file); }
};

// Without its LF, CRLF or CR. One that is longer than any path is cut short, just past that.
std::optional<std::string> next_line(std::FILE* file) {
  int next = std::getc(file);
  if (next == EOF) return std::nullopt;
  std::string line;
  for (; next != EOF && next != '\n' && next != '\r'; next = std::getc(file)) {
    line.push_back(static_cast<char>(next));
    if (line.size() > PATH_MAX) return line;
  }
  if (next == '\r' && (next = std::getc(file)) != '\n') std::ungetc(next, file);
  return line;
}

// Blanks at the ends are part of the path only if there is such a file.
std::string path_in(const std::string& line, const std::filesystem::path& base) {
  const size_t first = line.find_first_not_of(" \t");
  if (first == std::string::npos) return "";
  const std::string trimmed = line.substr(first, line.find_last_not_of(" \t") + 1 - first);
  const bool whole = trimmed == line || ::access((base / line).c_str(), F_OK) == 0;
  return base / (whole ? line : trimmed);
}

Status add_list(Warmer& warmer, const std::string& name, const std::string& base) {
  const std::unique_ptr<std::FILE, Close> opened(name == "-" ? nullptr
                                                             : std::fopen(name.c_str(), "re"));
  if (name != "-" && !opened) return fail(errno);
  std::FILE* file = opened ? opened.get() : stdin;
  for (uint64_t number = 1; !warmer.given_up(); ++number) {
    std::optional<std::string> line = next_line(file);
    if (std::ferror(file) != 0) return fail(errno);
    if (!line) break;
    if (number == 1 && line->starts_with(byte_order_mark)) line->erase(0, byte_order_mark.size());
    // Either says that the file is no list, so its other lines would be nonsense too.
    if (line->contains('\0')) {
      return fail(EINVAL, "line {} has a NUL byte; a list is UTF-8 text, not UTF-16", number);
    }
    if (line->size() >= PATH_MAX - byte_order_mark.size()) {
      return fail(EINVAL, "line {} is too long for a path", number);
    }
    if (const std::string path = path_in(*line, base); !path.empty()) {
      warmer.add(path, fmt::format("line {} of {}, ", number, name));
    }
  }
  return {};
}

void print(const Warmer::Tally& tally, bool as_json) {
  using cli::Json;
  if (as_json) {
    cli::print_json(Json::Object{
        {"files", tally.files},
        {"fetched_bytes", tally.fetched_bytes},
        {"present_bytes", tally.present_bytes},
        {"left_out_bytes", tally.left_out_bytes},
        {"left_out_files", tally.left_out_files},
        {"first_left_out", tally.left_out_files > 0 ? Json(tally.first_left_out) : Json()},
        {"failed", tally.failed}});
    return;
  }
  cli::say("{}: fetched {}, and {} was cached already{}.", cli::counted(tally.files, "file"),
           format_rounded_size(tally.fetched_bytes), format_rounded_size(tally.present_bytes),
           tally.failed == 0 ? "" : fmt::format("; {} failed", tally.failed));
  if (tally.left_out_files > 0) {
    cli::say("{} of {} did not fit in the cache, from {} on.",
             format_rounded_size(tally.left_out_bytes), cli::counted(tally.left_out_files, "file"),
             cli::printable(tally.first_left_out));
  }
}

}  // namespace

Status warm_dataset(const cli::Arguments& arguments) {
  const auto paths = std::span(arguments.operands).subspan(1);
  const std::optional<std::string> list = arguments.value("--list");
  if (list ? paths.size() > 1 : paths.empty()) {
    return fail(cli::bad_usage, R"(say "warm PATH..." or "warm --list FILE [DIR]")");
  }
  WEFT_ASSIGN(const auto jobs, arguments.integer("--jobs", 1, max_jobs));

  cli::ProgressLine line(log_interval);
  const auto progress = [&line](const Warmer::Tally& so_far) {
    line.show(fmt::format("{} so far: {} cached, {} left out", cli::counted(so_far.files, "file"),
                          format_rounded_size(so_far.fetched_bytes + so_far.present_bytes),
                          format_rounded_size(so_far.left_out_bytes)));
  };
  const auto failure = [&line](const std::string& what, const Error& error) {
    line.erase();
    cli::warn(cli::printable(fmt::format("cannot warm {}: {}", what, error.message())));
  };
  Warmer warmer(jobs.value_or(stock_jobs), {.progress = progress, .failure = failure});
  if (list) {
    const Status added = add_list(warmer, *list, paths.empty() ? "" : paths.front());
    if (!added) warmer.note_failure("from the list " + *list, added.error());
  } else {
    for (const std::string& path : paths) warmer.add(path);
  }
  const Warmer::Tally tally = warmer.finish();
  line.erase();
  print(tally, arguments.has("--json"));
  if (tally.failed > 0) return fail(cli::already_reported);
  return {};
}

}  // namespace weft::commands
