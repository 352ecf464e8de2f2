#include "tools/sizing/inputs.h"

#include <fcntl.h>

#include <cmath>
#include <map>

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include "common/config/quantity.h"
#include "common/posix/read.h"
#include "common/runtime/descriptor.h"
#include "common/runtime/units.h"
#include "tools/cli/output.h"

namespace weft::sizing {
namespace {

using Table = std::map<std::string, double, std::less<>>;

constexpr double largest = 1e19;  // Keeps every product of the arithmetic finite.
constexpr double full_precision_bytes = 4;
constexpr size_t max_report_size = 4 * mib;

// What a flag's value may look like.
struct Kind {
  Table units;
  std::string_view example;
  double least = 0;
  double most = largest;
  bool whole = false;

  [[nodiscard]] Kind from(double low, double high = largest) const {
    return {units, example, low, high, whole};
  }
};

// Drives and links are sold in powers of 1000, so here, and only here, a GB is not a GiB.
Kind size_kind(const std::string& suffix = "") {
  Kind kind{.units = {{"", 1}, {"B" + suffix, 1}, {"kB" + suffix, 1e3}},
            .example = "a size, such as 26TB or 512GiB"};
  double decimal = 1;
  double binary = 1;
  for (const char prefix : std::string_view("KMGTPE")) {
    kind.units[fmt::format("{}B{}", prefix, suffix)] = decimal *= 1000;
    kind.units[fmt::format("{}iB{}", prefix, suffix)] = binary *= 1024;
  }
  return kind;
}

Kind rate_kind() {
  Kind kind = size_kind("/s");
  kind.units.insert({{"Mb/s", 1e6 / 8}, {"Gb/s", 1e9 / 8}, {"Tb/s", 1e12 / 8}});
  kind.example = "a rate, such as 1GB/s or 200Gb/s";
  return kind;
}

Kind count_kind(double least, double most = 1e9) {
  return {{{"", 1}}, "a whole number", least, most, true};
}

Result<double> parse(const std::string& text, const Kind& kind) {
  char* end = nullptr;
  const double digits = std::strtod(text.c_str(), &end);
  const auto unit = kind.units.find(std::string_view(*end == ' ' ? end + 1 : end));
  if (text.find_first_of("0123456789.") != 0 || end == text.c_str() || text.contains('x') ||
      unit == kind.units.end() || (kind.whole && digits != std::floor(digits))) {
    return fail(EINVAL, R"("{}" is not {})", cli::printable(text), kind.example);
  }
  const double value = digits * unit->second;
  if (value < kind.least || value > kind.most) {
    return fail(EINVAL, R"("{}" is not from {:g} to {:g})", text, kind.least, kind.most);
  }
  return value;
}

// Leaves the default if the flag is not given.
Status take(const cli::Arguments& arguments, std::string_view key, const Kind& kind, double& into) {
  if (const auto text = arguments.value(key)) {
    WEFT_ASSIGN(into, cli::for_flag(key, parse(*text, kind)));
  }
  return {};
}

Status take_time(const cli::Arguments& arguments, std::string_view key, double& into) {
  if (const auto text = arguments.value(key)) {
    WEFT_ASSIGN(const Duration time, cli::for_flag(key, parse_duration(*text)));
    if (time < 1ms) return fail(cli::bad_usage, "{}: the least is 1ms", key);
    into = in_seconds(time);
  }
  return {};
}

Result<double> look_up(const cli::Arguments& arguments, std::string_view key, const char* stock,
                       const Table& table) {
  const std::string name = arguments.value(key).value_or(stock);
  if (const auto found = table.find(name); found != table.end()) return found->second;
  std::string names;
  for (const auto& [known, value] : table) names += (names.empty() ? "" : ", ") + known;
  return fail(cli::bad_usage, R"({}: "{}" is none of {})", key, cli::printable(name), names);
}

Status take_model(const cli::Arguments& arguments, Job& job) {
  const Kind parameters{{{"", 1}, {"K", 1e3}, {"M", 1e6}, {"B", 1e9}, {"T", 1e12}},
                        "a count, such as 350M, 70B or 1.8T",
                        1};
  WEFT_TRY(take(arguments, "--params", parameters, job.parameters));
  WEFT_ASSIGN(job.weight_bytes, look_up(arguments, "--precision", "bf16",
                                        {{"fp32", 4}, {"bf16", 2}, {"fp16", 2}, {"fp8", 1}}));
  WEFT_ASSIGN(const double state, look_up(arguments, "--optimizer", "adam",
                                          {{"adam", 8}, {"adam8", 2}, {"sgd", 4}, {"none", 0}}));
  // Training on narrower weights keeps a master copy in full precision.
  const bool mixed = state > 0 && job.weight_bytes < full_precision_bytes;
  job.checkpoint_bytes = job.weight_bytes + state + (mixed ? full_precision_bytes : 0);
  if (arguments.has("--bytes-per-param") && arguments.has("--optimizer")) {
    return fail(cli::bad_usage, "--bytes-per-param and --optimizer both give a checkpoint's size");
  }
  return take(arguments, "--bytes-per-param", {{{"", 1}}, "a number", 0.01, 1000},
              job.checkpoint_bytes);
}

Result<std::string> read_report(const std::string& path) {
  const Descriptor file(::open(path.c_str(), O_RDONLY | O_CLOEXEC));
  if (!file) return fail_errno("cannot open it");
  WEFT_ASSIGN(std::string text, read_up_to(file, max_report_size + 1, "cannot read it"));
  if (text.size() <= max_report_size) return text;
  return fail(EFBIG, "it is larger than any report of weft bench");
}

// By directory, then by phase, in bytes a second.
Result<std::map<std::string, Table>> medians_in(std::string_view report) {
  using nlohmann::json;
  std::map<std::string, Table> medians;
  try {
    const json document = json::parse(report);
    for (const json& result : document.at("results")) {
      if (result.at("unit").get<std::string>() != "MiB/s") continue;
      medians[result.at("path").get<std::string>()][result.at("phase").get<std::string>()] =
          result.at("rate").at("median").get<double>() * mib;
    }
  } catch (const json::exception& error) {
    return fail(EINVAL, R"(it is not the output of "weft bench --json": {})",
                cli::printable(std::string_view(error.what()).substr(0, 200)));
  }
  return medians;
}

Result<ServerRates> measured_rates(const cli::Arguments& arguments, const std::string& path) {
  double servers = 0;
  WEFT_TRY(take(arguments, "--bench-servers", count_kind(1), servers));
  if (servers == 0) return fail(cli::bad_usage, "--bench needs --bench-servers");
  const Result<std::string> report = read_report(path);
  auto rates = report ? rates_in(*report, arguments.value("--bench-dir"), servers)
                      : Result<ServerRates>(fail(report.error()));
  if (rates) return rates;
  return fail(rates.error().code, "{}: {}", cli::printable(path), rates.error().message());
}

}  // namespace

Result<double> parse_rate(const std::string& text) { return parse(text, rate_kind()); }

std::vector<cli::Flag> plan_flags() {
  return {
      {"--params", "COUNT", "The model's parameters, such as 70B"},
      {"--precision", "NAME", "Of the weights: fp32, bf16, fp16 or fp8 (bf16)"},
      {"--optimizer", "NAME", "Whose state is saved: adam, adam8, sgd or none (adam)"},
      {"--bytes-per-param", "N", "Of a checkpoint, in place of --optimizer"},
      {"--keep", "N", "Checkpoints kept in Weft (3)"},
      {"--archive", "N", "Checkpoints kept in object storage (0)"},
      {"--window", "TIME", "Within which a checkpoint must be written (1min)"},
      {"--interval", "TIME", "Of training between checkpoints (1h)"},
      {"--gpus", "N", "GPUs of the job (8)"},
      {"--read-per-gpu", "RATE", "What each GPU's loader reads (0)"},
      {"--dataset", "SIZE", "The training data (0)"},
      {"--object-rate", "RATE", "The dataset is in object storage, which delivers this"},
      {"--extra", "SIZE", "All other files (0)"},
      {"--copies", "N", "Of each file (1)"},
      {"--fill", "PERCENT", "How full the drives may get (80)"},
      {"--drive-size", "SIZE", "One drive's capacity (15.36TB)"},
      {"--drive-read", "RATE", "What one drive reads (6GB/s)"},
      {"--drive-write", "RATE", "What one drive writes (3GB/s)"},
      {"--drives-per-server", "N", "Drives in a server (12)"},
      {"--link", "RATE", "One network link (200Gb/s)"},
      {"--links-per-server", "N", "Links of a server (2)"},
      {"--gpus-per-node", "N", "GPUs in a training node (8)"},
      {"--node-cache", "SIZE", "Each training node's cache (0)"},
      {"--snapshot-rate", "RATE", "From one GPU to its node's memory (10GB/s)"},
      {"--bench", "FILE", "Take a server's rates from this output of weft bench --json"},
      {"--bench-servers", "N", "The storage servers that it ran on"},
      {"--bench-dir", "DIR", "Which of its directories to take, if it has several"},
      cli::json_flag,
  };
}

Result<Job> job_from(const cli::Arguments& arguments) {
  Job job;
  WEFT_TRY(take_model(arguments, job));
  WEFT_TRY(take(arguments, "--keep", count_kind(1), job.keep));
  WEFT_TRY(take(arguments, "--archive", count_kind(0), job.archive));
  WEFT_TRY(take_time(arguments, "--window", job.window));
  WEFT_TRY(take_time(arguments, "--interval", job.interval));
  WEFT_TRY(take(arguments, "--gpus", count_kind(1), job.gpus));
  WEFT_TRY(take(arguments, "--read-per-gpu", rate_kind(), job.read_per_gpu));
  WEFT_TRY(take(arguments, "--dataset", size_kind(), job.dataset));
  WEFT_TRY(take(arguments, "--extra", size_kind(), job.extra));
  if (job.parameters == 0 && job.dataset == 0) {
    return fail(cli::bad_usage, "plan needs --params or --dataset");
  }
  if (arguments.has("--object-rate")) {
    WEFT_TRY(take(arguments, "--object-rate", rate_kind().from(1), job.object_rate.emplace()));
    if (job.dataset == 0 || job.read_per_gpu == 0) {
      return fail(cli::bad_usage, "--object-rate needs --dataset and --read-per-gpu");
    }
  }
  if (job.window > job.interval) {
    return fail(cli::bad_usage, "--window is longer than --interval, so checkpoints would pile up");
  }
  return job;
}

Result<Hardware> hardware_from(const cli::Arguments& arguments) {
  Hardware hardware;
  const Kind speed = rate_kind().from(1);
  const Kind percent{{{"", 1}, {"%", 1}}, "a percentage", 1, 100};
  WEFT_TRY(take(arguments, "--copies", count_kind(1, 3), hardware.copies));
  WEFT_TRY(take(arguments, "--fill", percent, hardware.fill_percent));
  WEFT_TRY(take(arguments, "--drive-size", size_kind().from(1), hardware.drive_size));
  WEFT_TRY(take(arguments, "--drive-read", speed, hardware.drive_read));
  WEFT_TRY(take(arguments, "--drive-write", speed, hardware.drive_write));
  WEFT_TRY(take(arguments, "--drives-per-server", count_kind(1, 256), hardware.drives_per_server));
  WEFT_TRY(take(arguments, "--link", speed, hardware.link));
  WEFT_TRY(take(arguments, "--links-per-server", count_kind(1), hardware.links_per_server));
  WEFT_TRY(take(arguments, "--gpus-per-node", count_kind(1, 1e6), hardware.gpus_per_node));
  WEFT_TRY(take(arguments, "--node-cache", size_kind(), hardware.node_cache));
  WEFT_TRY(take(arguments, "--snapshot-rate", speed, hardware.snapshot_rate));
  if (const auto path = arguments.value("--bench")) {
    WEFT_ASSIGN(hardware.measured, measured_rates(arguments, *path));
  } else if (arguments.has("--bench-servers") || arguments.has("--bench-dir")) {
    return fail(cli::bad_usage, "--bench-servers and --bench-dir need --bench");
  }
  return hardware;
}

Result<ServerRates> rates_in(std::string_view report, const std::optional<std::string>& directory,
                             double servers) {
  WEFT_ASSIGN(auto medians, medians_in(report));
  if (directory ? !medians.contains(*directory) : medians.size() > 1) {
    std::string paths;
    for (const auto& [path, phases] : medians) paths += " " + cli::printable(path);
    return fail(EINVAL, "--bench-dir must name one of the directories that it measured:{}", paths);
  }
  Table phases;
  if (!medians.empty()) phases = directory ? medians.at(*directory) : medians.begin()->second;
  const double read = phases[phases.contains("stream_read") ? "stream_read" : "checkpoint_restore"];
  const double write = phases["checkpoint_write"];
  if (std::min(read, write) < 1 || std::max(read, write) > largest) {
    return fail(EINVAL, "it lacks a rate of writing or reading; run the workload checkpoint");
  }
  return ServerRates{.read = read / servers, .write = write / servers};
}

}  // namespace weft::sizing
