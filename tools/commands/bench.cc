#include <unistd.h>

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <sstream>

#include "common/config/quantity.h"
#include "tools/bench/launch.h"
#include "tools/bench/runner.h"
#include "tools/commands/commands.h"
#include "tools/host/signals.h"

namespace weft::commands {
namespace {

using bench::Workload;

Result<std::vector<Workload>> choose_workloads(const cli::Arguments& arguments) {
  const auto means = [](const std::string& name, const Workload& workload) {
    return name == workload.name ||
           (workload.family != "libweft" && (name == "all" || name == workload.family));
  };
  std::vector<std::string> names;
  for (const auto& [key, value] : arguments.flags) {
    if (key != "--workload") continue;
    std::istringstream list(value + ",");
    for (std::string name; std::getline(list, name, ',');) {
      if (std::ranges::none_of(bench::workloads(), [&](auto& w) { return means(name, w); })) {
        return fail(cli::bad_usage, R"("{}" is not a workload)", name);
      }
      names.push_back(name);
    }
  }
  if (arguments.has("--native")) names.emplace_back("native");
  if (arguments.has("--gpu")) names.emplace_back("gpu");
  if (names.empty()) names.emplace_back("io");
  std::vector<Workload> chosen;
  for (const Workload& workload : bench::workloads()) {
    if (std::ranges::any_of(names, [&](auto& name) { return means(name, workload); })) {
      chosen.push_back(workload);
    }
  }
  return chosen;
}

Result<bench::Plan> make_plan(const cli::Arguments& arguments) {
  bench::Plan plan{.directories = arguments.operands,
                   .direct = arguments.has("--direct"),
                   .quiet = arguments.has("--quiet")};
  WEFT_ASSIGN(plan.workloads, choose_workloads(arguments));
  WEFT_ASSIGN(const auto repeats, arguments.integer("--repeats", 1, 1000));
  plan.repeats = repeats.value_or(plan.repeats);
  if (const std::optional<std::string> text = arguments.value("--scale")) {
    char* end = nullptr;
    plan.scale = std::strtod(text->c_str(), &end);
    if (*end != '\0' || !(plan.scale >= 0.0001 && plan.scale <= 1000)) {
      return fail(cli::bad_usage, R"(--scale: "{}" is not a number from 0.0001 to 1000)", *text);
    }
  }
  return plan;
}

Status check_directory(const std::string& path) {
  if (::access((path + "/.").c_str(), W_OK) != 0) return fail_errno("cannot write in " + path);
  return {};
}

// Better now than after the run.
Status check_page(const std::string& path) {
  std::error_code error;
  if (std::filesystem::is_directory(path, error) || path.empty()) {
    return fail(cli::bad_usage, "--html takes the name of a file");
  }
  if (::access(path.c_str(), W_OK) == 0) return {};
  if (errno != ENOENT) return fail_errno("cannot write " + path);
  return check_directory(std::filesystem::absolute(path, error).parent_path());
}

Status publish(const bench::Report& report, const cli::Arguments& arguments) {
  if (arguments.has("--json")) {
    cli::print_json(as_json(report));
  } else {
    print_report(report);
  }
  if (const std::optional<std::string> path = arguments.value("--html")) {
    std::ofstream page(*path);
    page << as_html(report);
    page.close();
    if (!page) return fail_errno("cannot write " + *path);
  }
  return {};
}

Status run(const cli::Arguments& arguments) {
  WEFT_ASSIGN(const bench::Plan plan, make_plan(arguments));
  WEFT_ASSIGN(const auto ranks, arguments.integer("--ranks", 1, 1024));
  WEFT_ASSIGN(
      const Duration patience,
      cli::for_flag("--timeout", parse_duration(arguments.value("--timeout").value_or("5min"))));
  if (patience < 1s || patience > 24h) return fail(cli::bad_usage, "--timeout is from 1s to 24h");
  WEFT_ASSIGN(const auto placement, bench::placement_from_environment());
  if (placement && ranks)
    return fail(cli::bad_usage, "--ranks is not for use under mpirun or srun");
  for (const std::string& directory : plan.directories) WEFT_TRY(check_directory(directory));
  if (arguments.has("--html") && (!placement || placement->rank == 0)) {
    WEFT_TRY(check_page(*arguments.value("--html")));
  }

  catch_signals();
  WEFT_ASSIGN(bench::Team team, placement ? meet_team(*placement, plan.directories.front(),
                                                      arguments.value("--address"), patience)
                                          : bench::fork_team(ranks.value_or(1), patience));
  const Result<bench::Report> report = run_plan(plan, team);
  if (report) return team.leads() ? publish(*report, arguments) : Status{};
  // Rank 0 speaks for all, while it can.
  if (team.leads() || team.lost_leader() || report.failed_with(ETIMEDOUT)) {
    return fail(report.error());
  }
  return fail(cli::already_reported);
}

}  // namespace

cli::Command bench() {
  return {.name = "bench",
          .operands = "DIR...",
          .summary = "Measure any filesystems, side by side",
          .details =
              "It works in a new directory within each DIR, checks every byte that it reads, and\n"
              "removes what it made. Under mpirun or srun, each task is a rank.\n\n"
              "Workloads:\n"
              "  io        checkpoint, stream, random, small, metadata, ior_hard, mdtest_hard\n"
              "  training  unet3d, resnet50, cosmoflow (emulated; no official MLPerf result)\n"
              "  all       both of those\n"
              "  native    large and 4 KiB transfers through libweft, on Weft only\n"
              "  gpu       the same with GPU memory",
          .flags = {{"-w,--workload", "NAMES", "What to run, with commas between (io)"},
                    {"-n,--ranks", "N", "Processes to run on this machine (1)"},
                    {"-s,--scale", "X", "Multiplies the work; at 1, io needs 1 GiB a rank (1)"},
                    {"-r,--repeats", "N", "Runs of each workload (3)"},
                    {"--direct", "", "Use O_DIRECT for checkpoint, stream and random"},
                    {"--native", "", "Run the workload native"},
                    {"--gpu", "", "Run the workload gpu"},
                    {"--timeout", "TIME", "How long a rank may make no progress (5min)"},
                    {"--address", "HOST", "Where other nodes reach rank 0 (its host name)"},
                    {"--html", "FILE", "Also write a page with plots"},
                    {"-q,--quiet", "", "Show no progress"},
                    cli::json_flag},
          .examples = {"weft bench -n 4 --scale 0.1 /mnt/weft /tmp",
                       "srun -N 8 --ntasks-per-node 8 weft bench --html out.html /mnt/weft /lustre",
                       "mpirun -n 16 weft bench -w training --json /mnt/weft"},
          .run = run};
}

}  // namespace weft::commands
