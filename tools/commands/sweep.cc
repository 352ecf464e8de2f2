#include <unistd.h>

#include <filesystem>

#include "tools/bench/page.h"
#include "tools/cli/output.h"
#include "tools/commands/commands.h"
#include "tools/host/files.h"
#include "tools/host/signals.h"
#include "tools/sweep/export.h"
#include "tools/sweep/report.h"
#include "tools/sweep/runner.h"

namespace weft::commands {
namespace {

using sweep::Results;

Status write_files(const Results& results, const std::string& dir) {
  WEFT_TRY(replace_file(dir + "/points.csv", points_csv(results)));
  WEFT_TRY(replace_file(dir + "/trials.csv", trials_csv(results)));
  const std::vector<std::string> plots = svg_plots(results);
  const auto plot_path = [&dir](size_t i) { return fmt::format("{}/plot-{}.svg", dir, i + 1); };
  for (size_t i = 0; i < plots.size(); ++i) WEFT_TRY(replace_file(plot_path(i), plots[i]));
  // An earlier grid may have had more.
  for (size_t i = plots.size(); ::unlink(plot_path(i).c_str()) == 0;) ++i;
  return replace_file(dir + "/index.html", as_html(results, plots));
}

Status resume(const sweep::Journal& journal, Results& results, bool quiet) {
  WEFT_ASSIGN(const size_t others, journal.recall(results));
  if (others > 0) {
    cli::warn(
        fmt::format("earlier trials that do not fit this grid or this build of weft: {}; "
                    "they are left out, and stay in {}",
                    others, cli::printable(journal.path())));
  }
  if (!quiet && results.succeeded() > 0) {
    cli::warn(fmt::format("resuming with {} of {} trials done", results.succeeded(),
                          results.runs.size()));
  }
  return {};
}

Status run_grid(sweep::Grid grid, const std::string& out, const cli::Arguments& arguments) {
  const bool quiet = arguments.has("--quiet");
  WEFT_ASSIGN(const std::string dir, resolve_path(out));
  WEFT_ASSIGN(const sweep::Journal journal, sweep::Journal::open(dir));
  WEFT_ASSIGN(sweep::Origin origin, sweep::Origin::find());
  Results results(std::move(grid), std::move(origin));
  WEFT_TRY(resume(journal, results, quiet));

  catch_signals();
  const Status ran = run_missing(results, journal, dir, quiet);
  const Status written = write_files(results, dir);
  if (arguments.has("--json")) {
    cli::print_json(as_json(results, dir));
  } else {
    print_report(results);
    if (written) cli::say("Plots are in {}/index.html, with CSV beside it.", cli::printable(out));
  }
  if (ran.failed_with(EINTR)) return fail(EINTR, "interrupted; the same command resumes");
  WEFT_TRY(ran);
  WEFT_TRY(written);
  if (results.failed() == 0) return {};
  return fail(EIO, "{} of {} trials failed; the same command tries them again", results.failed(),
              results.runs.size());
}

void print_size(const sweep::Grid& grid, bool as_json) {
  if (as_json) {
    cli::print_json(cli::Json::Object{{"title", grid.title},
                                      {"mode", grid.mode()},
                                      {"points", grid.points.size()},
                                      {"trials", grid.trials()}});
  } else {
    cli::say("{}\nPoints: {}. Trials: {}, {}.", grid.title, grid.points.size(), grid.trials(),
             grid.mode());
  }
}

Status run(const cli::Arguments& arguments) {
  const std::filesystem::path path = arguments.operands[0];
  const std::string out = arguments.value("--out").value_or(path.stem().string() + ".sweep");
  if (out.empty()) return fail(cli::bad_usage, "--out is empty");
  WEFT_ASSIGN(sweep::Grid grid, sweep::read_grid(path));
  if (arguments.has("--dry-run")) {
    print_size(grid, arguments.has("--json"));
    return {};
  }
  const Status status = run_grid(std::move(grid), out, arguments);
  if (!status) return fail(status.error().code, "{}", bench::legible(status.error().message()));
  return {};
}

}  // namespace

cli::Command sweep() {
  return {.name = "sweep",
          .operands = "GRID",
          .summary = "Run a grid of experiments, simulated or on local clusters, and plot it",
          .details =
              "It runs every combination of the grid's lists, each on a fresh cluster, and writes\n"
              "CSV and a page of plots. Run it again to resume. A grid is TOML, such as:\n\n"
              "  mode = \"simulated\"    # or \"local\"\n"
              "  repeats = 3\n"
              "  workload = \"checkpoint\"\n"
              "  servers = [2, 4, 8]\n"
              "  stripe_size = [\"1M\", \"4M\"]\n"
              "  stripe_count = \"all\"\n"
              "  model.slow_server = 4",
          .flags = {{"-o,--out", "DIR", "Where results go (NAME.sweep, for a grid NAME.toml)"},
                    {"-n,--dry-run", "", "Only check the grid, and count its trials"},
                    {"-q,--quiet", "", "Show no progress"},
                    cli::json_flag},
          .examples = {"weft sweep docs/studies/stripes.toml",
                       "weft sweep grid.toml --out /nvme/results --json"},
          .run = run};
}

}  // namespace weft::commands
