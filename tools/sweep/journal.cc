#include "tools/sweep/journal.h"

#include <fcntl.h>

#include <filesystem>
#include <fstream>
#include <unordered_map>

#include <nlohmann/json.hpp>

#include "common/layout/partition.h"
#include "common/posix/write.h"
#include "tools/cli/output.h"
#include "tools/host/files.h"
#include "tools/host/presence.h"

namespace weft::sweep {
namespace {

using cli::Json;

// For a sweep that was killed a moment ago.
constexpr Duration lock_patience = 1s;

// All that the run's result depends on.
Json::Object identity_of(const Results& results, const Run& run) {
  return {{"mode", results.grid.mode()},
          {"build", results.origin.build},
          {"host", results.grid.simulated ? Json() : Json(results.origin.host)},
          {"repeat", run.repeat},
          {"settings", results.settings(results.grid.points[run.point])}};
}

std::string id_of(const Json::Object& identity) {
  return fmt::format("{:016x}", name_hash(Json(identity).text()));
}

struct Line {
  std::string id;
  std::optional<sim::Outcome> outcome;  // Nothing if the trial failed.
};

std::optional<Line> parse_line(const std::string& text) {
  try {
    const nlohmann::json record = nlohmann::json::parse(text);
    Line line{.id = record.at("id")};
    if (record.contains("error")) return line;
    line.outcome = {.seconds = record.at("seconds"),
                    .bytes = record.at("bytes"),
                    .operations = record.at("operations")};
    if (!is_sound(*line.outcome)) return std::nullopt;
    return line;
  } catch (const nlohmann::json::exception&) {
    return std::nullopt;
  }
}

}  // namespace

Result<Journal> Journal::open(const std::string& dir) {
  const std::string path = dir + "/journal.jsonl";
  const std::string lock_path = dir + "/.sweep.lock";
  WEFT_TRY(make_directories(dir));
  std::error_code error;
  if (!std::filesystem::is_empty(dir, error) && !std::filesystem::exists(lock_path, error)) {
    return fail(EEXIST, "{} holds other files than a sweep's; name a new directory with --out",
                dir);
  }
  WEFT_ASSIGN(Descriptor lock, Presence(lock_path, "sweep").claim(lock_patience));
  Descriptor file(::open(path.c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0666));
  if (!file) return fail_errno("cannot open " + path);
  return Journal(path, std::move(file), std::move(lock));
}

Result<size_t> Journal::recall(Results& results) const {
  std::unordered_map<std::string, Run*> wanted;
  for (Run& run : results.runs) wanted[id_of(identity_of(results, run))] = &run;

  std::ifstream file(path_);
  size_t others = 0;
  size_t number = 0;
  off_t whole_bytes = 0;
  for (std::string text; std::getline(file, text) && !file.eof();) {
    whole_bytes += std::ssize(text) + 1;
    ++number;
    const std::optional<Line> line = parse_line(text);
    if (!line) {
      cli::warn(fmt::format("{}:{}: passing over a damaged line", cli::printable(path_), number));
    } else if (const auto found = wanted.find(line->id); found == wanted.end()) {
      others += line->outcome ? 1 : 0;
    } else if (line->outcome) {
      found->second->outcome = *line->outcome;
    }
  }
  if (!file.eof()) return fail_errno("cannot read " + path_);
  // A line without its end was torn by a crash, and would spoil the next.
  if (::ftruncate(file_.get(), whole_bytes) != 0) return fail_errno("cannot write " + path_);
  return others;
}

Status Journal::record(const Results& results, const Run& run) const {
  Json::Object record = identity_of(results, run);
  record.emplace(record.begin(), "id", id_of(record));
  if (const Result<sim::Outcome>& outcome = *run.outcome) {
    record.insert(record.end(), {{"seconds", outcome->seconds},
                                 {"bytes", outcome->bytes},
                                 {"operations", outcome->operations}});
  } else {
    record.emplace_back("error", outcome.error().message());
  }
  WEFT_TRY(write_all(file_.get(), Json(record).text() + "\n", "cannot write " + path_));
  if (::fdatasync(file_.get()) != 0) return fail_errno("cannot write " + path_);
  return {};
}

}  // namespace weft::sweep
