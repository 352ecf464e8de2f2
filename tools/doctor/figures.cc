#include "tools/doctor/figures.h"

#include <nlohmann/json.hpp>

#include "tools/cli/output.h"

namespace weft::doctor {
namespace {

constexpr auto numbers = std::to_array<std::pair<const char*, double Figures::*>>(
    {{"storage_wait_share", &Figures::wait_share},
     {"seconds", &Figures::seconds},
     {"read_bytes_per_s", &Figures::read_bytes_per_s},
     {"written_bytes_per_s", &Figures::written_bytes_per_s},
     {"operations_per_s", &Figures::operations_per_s},
     {"others_bytes_per_s", &Figures::others_bytes_per_s},
     {"waiting_threads", &Figures::waiting_threads},
     {"clients", &Figures::clients}});

constexpr double largest_figure = 1e18;

// What the trace lacks was spent on the way to the mount and back. Requests that have not ended are
// taken to be like those that have.
auto split_of(const Evidence& evidence) {
  const trace::Split& traced = evidence.usage.split;
  const Duration answered = evidence.waiting.total - evidence.waiting.unanswered;
  const Duration untraced = std::max(answered - evidence.usage.all.time, 0ns);
  std::array parts{in_seconds(traced.client + untraced), in_seconds(traced.network),
                   in_seconds(traced.queue), in_seconds(traced.disk), in_seconds(traced.metadata)};
  const double whole = in_seconds(evidence.usage.all.time + untraced);
  for (double& part : parts) part = whole > 0 ? std::max(part, 0.0) / whole : 0;
  return parts;
}

Result<double> number_in(const nlohmann::json& object, const char* key) {
  const auto found = object.find(key);
  if (found == object.end() || !found->is_number() || *found < 0 || *found > largest_figure) {
    return fail(EINVAL, R"(it is not a run that "weft doctor" has saved: it lacks a figure "{}")",
                key);
  }
  return found->get<double>();
}

}  // namespace

uint64_t others_bytes(const Evidence& evidence, uint32_t target) {
  const uint64_t all = evidence.cluster.targets.at(target).bytes;
  const auto own = evidence.usage.servers.find(target_name(target));
  return own == evidence.usage.servers.end() ? all : all - std::min(all, own->second.calls.bytes);
}

Figures figures_of(const Evidence& evidence) {
  const double seconds = in_seconds(std::max<Duration>(evidence.watched, 1ms));
  const auto rate = [seconds](uint64_t count) { return static_cast<double>(count) / seconds; };
  Figures figures{.seconds = seconds,
                  .wait_share = evidence.waiting.share,
                  .split = split_of(evidence),
                  .read_bytes_per_s = rate(evidence.usage.reads.bytes),
                  .written_bytes_per_s = rate(evidence.usage.writes.bytes),
                  .operations_per_s = rate(evidence.usage.all.count),
                  .waiting_threads = evidence.waiting.threads,
                  .clients = static_cast<double>(evidence.cluster.clients)};
  for (const auto& [id, target] : evidence.cluster.targets) {
    figures.others_bytes_per_s += rate(others_bytes(evidence, id));
  }
  for (const GpuUse& gpu : evidence.gpus) {
    figures.gpu_utilization = figures.gpu_utilization.value_or(0) +
                              (gpu.utilization / static_cast<double>(evidence.gpus.size()));
  }
  return figures;
}

cli::Json::Object as_json(const Figures& figures) {
  cli::Json::Object object;
  for (const auto& [key, member] : numbers) object.emplace_back(key, figures.*member);
  cli::Json::Object split;
  for (size_t i = 0; i < part_names.size(); ++i)
    split.emplace_back(part_names[i], figures.split[i]);
  object.emplace_back("split", std::move(split));
  object.emplace_back("gpu_utilization", figures.gpu_utilization);
  return object;
}

Result<SavedRun> parse_saved_run(std::string_view text) {
  nlohmann::json document;
  try {
    document = nlohmann::json::parse(text);
  } catch (const nlohmann::json::exception& error) {
    return fail(EINVAL, "it is not JSON: {}",
                cli::printable(std::string_view(error.what()).substr(0, 200)));
  }
  SavedRun run;
  for (const auto& [key, member] : numbers) {
    WEFT_ASSIGN(run.figures.*member, number_in(document, key));
  }
  for (size_t i = 0; i < part_names.size(); ++i) {
    WEFT_ASSIGN(run.figures.split[i], number_in(document["split"], part_names[i]));
  }
  if (const auto gpu = number_in(document, "gpu_utilization")) run.figures.gpu_utilization = *gpu;
  if (document["cause"].is_string()) run.cause = document["cause"].get<std::string>();
  return run;
}

}  // namespace weft::doctor
