#include "tools/sizing/arithmetic.h"

#include <algorithm>
#include <array>
#include <cmath>

#include <fmt/format.h>

namespace weft::sizing {
namespace {

// Data that streams from object storage is fetched this long before it is read.
constexpr double fetch_ahead_seconds = 600;

std::string number(double value) {
  return value >= 1000 ? fmt::format("{:.0f}", value) : fmt::format("{:.4g}", value);
}

std::string bytes(double value) {
  constexpr std::array units{"B", "kB", "MB", "GB", "TB", "PB", "EB"};
  size_t power = 0;
  for (; value >= 1000 && power + 1 < units.size(); ++power) value /= 1000;
  return fmt::format("{} {}", number(value), units.at(power));
}

std::string rate(double value) { return bytes(value) + "/s"; }
std::string seconds(double value) { return number(value) + " s"; }
std::string share(double value) { return number(100 * value) + "%"; }

// A rounding error must not buy a server.
double rounded_up(double value) { return std::ceil(value - 1e-9); }

// Each part uses the figures of those before it.
class Planner {
 public:
  Planner(const Job& job, const Hardware& hardware) : job_(job), hardware_(hardware) {}

  Plan run() {
    size_checkpoints();
    size_loading();
    size_streaming();
    size_capacity();
    size_servers();
    size_nodes();
    count_lost_time();
    fill_tiers();
    return std::move(plan_);
  }

 private:
  void size_checkpoints();
  void size_loading();
  void size_streaming();
  void size_capacity();
  void rate_a_server();
  void size_servers();
  void size_nodes();
  void count_lost_time();
  void fill_tiers();

  void begin(std::string_view title, bool applies = true) {
    plan_.sections.push_back({.title = title, .applies = applies});
  }

  template <class... Args>
  double step(std::string_view key, std::string_view label, Unit unit, double value,
              fmt::format_string<Args...> arithmetic, Args&&... args) {
    plan_.sections.back().steps.push_back(
        {key, label, fmt::format(arithmetic, std::forward<Args>(args)...), value, unit});
    return value;
  }

  const Job& job_;
  const Hardware& hardware_;
  Plan plan_;

  double weights_ = 0;
  double checkpoint_ = 0;
  double retained_ = 0;
  double burst_ = 0;
  double read_ = 0;
  double streamed_ = 0;
  double resident_ = 0;  // Of the dataset.
  double capacity_ = 0;
  ServerRates server_;
  double servers_ = 0;
  double nodes_ = 0;
  double node_links_ = 0;
};

void Planner::size_checkpoints() {
  begin("Checkpoints", job_.parameters > 0);
  const std::string parameters = number(job_.parameters / 1e9) + " billion";
  weights_ = step("weights_bytes", "Weights", Unit::bytes, job_.parameters * job_.weight_bytes,
                  "{} x {}", parameters, bytes(job_.weight_bytes));
  checkpoint_ = step("checkpoint_bytes", "One checkpoint", Unit::bytes,
                     job_.parameters * job_.checkpoint_bytes, "{} x {}", parameters,
                     bytes(job_.checkpoint_bytes));
  retained_ = step("retained_bytes", "Retained", Unit::bytes, job_.keep * checkpoint_, "{} x {}",
                   job_.keep, bytes(checkpoint_));
  burst_ = step("burst_bytes_per_s", "Write burst", Unit::rate, checkpoint_ / job_.window,
                "{} / {}", bytes(checkpoint_), seconds(job_.window));
}

void Planner::size_loading() {
  begin("Loading", job_.read_per_gpu > 0);
  read_ = step("read_bytes_per_s", "Read rate", Unit::rate, job_.gpus * job_.read_per_gpu,
               "{} GPUs x {}", job_.gpus, rate(job_.read_per_gpu));
  begin("Epochs", read_ > 0 && job_.dataset > 0);
  step("epoch_seconds", "One epoch", Unit::seconds, read_ > 0 ? job_.dataset / read_ : 0, "{} / {}",
       bytes(job_.dataset), rate(read_));
}

// Whatever object storage cannot deliver within an epoch has to stay in Weft.
void Planner::size_streaming() {
  begin("Object storage", job_.object_rate.has_value());
  const double object_rate = job_.object_rate.value_or(0);
  streamed_ = step("streamed_bytes_per_s", "Streamed", Unit::rate, std::min(object_rate, read_),
                   "min({}, {})", rate(object_rate), rate(read_));
  const double pinned =
      step("pinned_bytes", "Too slow to stream", Unit::bytes,
           read_ > 0 ? job_.dataset * (1 - (streamed_ / read_)) : job_.dataset,
           "{} x (1 - {} / {})", bytes(job_.dataset), rate(streamed_), rate(read_));
  resident_ = step("resident_bytes", "Dataset in Weft", Unit::bytes,
                   std::min(job_.dataset, pinned + (streamed_ * fetch_ahead_seconds)),
                   "min({}, {} + {} x {} ahead)", bytes(job_.dataset), bytes(pinned),
                   rate(streamed_), seconds(fetch_ahead_seconds));
  step("prefetch_seconds", "Fetching it first", Unit::seconds,
       job_.object_rate ? resident_ / object_rate : 0, "{} / {}", bytes(resident_),
       rate(object_rate));
}

void Planner::size_capacity() {
  begin("Capacity");
  const double stored =
      step("stored_bytes", "Files", Unit::bytes, weights_ + retained_ + resident_ + job_.extra,
           "{} weights + {} retained + {} dataset + {} extra", bytes(weights_), bytes(retained_),
           bytes(resident_), bytes(job_.extra));
  capacity_ = step("capacity_bytes", "With copies", Unit::bytes, stored * hardware_.copies,
                   "{} x {}", bytes(stored), hardware_.copies);
}

void Planner::rate_a_server() {
  const Hardware& h = hardware_;
  const double links = h.links_per_server * h.link;
  const auto least = [&](double drive) {
    return fmt::format("min({} drives x {}, {} links x {})", h.drives_per_server, rate(drive),
                       h.links_per_server, rate(h.link));
  };
  server_ = h.measured.value_or(
      ServerRates{.read = std::min(h.drives_per_server * h.drive_read, links),
                  .write = std::min(h.drives_per_server * h.drive_write, links) / h.copies});
  step("server_read_bytes_per_s", "A server reads", Unit::rate, server_.read, "{}",
       h.measured ? "measured by weft bench" : least(h.drive_read));
  step("server_write_bytes_per_s", "A server writes", Unit::rate, server_.write, "{}",
       h.measured ? "measured by weft bench"
                  : fmt::format("{} / {}", least(h.drive_write), h.copies));
}

// Loaders go on reading during a checkpoint, and the two share each server's time.
void Planner::size_servers() {
  begin("Servers");
  rate_a_server();
  const Hardware& h = hardware_;
  const double fill = h.fill_percent / 100;
  const double for_space = step("servers_for_capacity", "For capacity", Unit::number,
                                capacity_ / (h.drives_per_server * h.drive_size * fill),
                                "{} / ({} drives x {} x {} full)", bytes(capacity_),
                                h.drives_per_server, bytes(h.drive_size), share(fill));
  const double for_speed =
      step("servers_for_bandwidth", "For bandwidth", Unit::number,
           (read_ / server_.read) + ((burst_ + streamed_) / server_.write),
           "{} / {} + ({} + {} streamed) / {}", rate(read_), rate(server_.read), rate(burst_),
           rate(streamed_), rate(server_.write));
  const double needed = rounded_up(std::max(for_space, for_speed));
  servers_ = step("servers", "Servers", Unit::count, std::max(needed, h.copies),
                  "max({}, {}, {} for copies), rounded up", number(for_space), number(for_speed),
                  h.copies);
  plan_.limit = for_space >= for_speed ? "capacity" : "bandwidth";
  if (h.copies > std::max(needed, 1.0)) plan_.limit = "copies";
  step("drives", "Drives", Unit::count, servers_ * h.drives_per_server, "{} x {}", servers_,
       h.drives_per_server);
  step("links", "Links", Unit::count, servers_ * h.links_per_server, "{} x {}", servers_,
       h.links_per_server);
}

void Planner::size_nodes() {
  begin("Training nodes");
  nodes_ = step("nodes", "Nodes", Unit::count, rounded_up(job_.gpus / hardware_.gpus_per_node),
                "{} GPUs / {}, rounded up", job_.gpus, hardware_.gpus_per_node);
  node_links_ = step("links_per_node", "Links on each", Unit::count,
                     std::max(1.0, rounded_up((read_ + burst_) / nodes_ / hardware_.link)),
                     "({} + {}) / {} / {}, rounded up", rate(read_), rate(burst_), nodes_,
                     rate(hardware_.link));

  // The servers are sized for the first epoch all the same, when the caches are empty.
  begin("Node caches", hardware_.node_cache > 0 && job_.dataset > 0);
  const auto hits = [this](double cache) {
    return job_.dataset > 0 ? std::min(1.0, cache / job_.dataset) : 0;
  };
  step("shuffled_hit_share", "Hits, shuffled over all nodes", Unit::share,
       hits(hardware_.node_cache), "min(1, {} / {})", bytes(hardware_.node_cache),
       bytes(job_.dataset));
  step("sharded_hit_share", "Hits, each node on its own part", Unit::share,
       hits(nodes_ * hardware_.node_cache), "min(1, {} x {} / {})", nodes_,
       bytes(hardware_.node_cache), bytes(job_.dataset));
}

void Planner::count_lost_time() {
  begin("GPU time lost to checkpoints", checkpoint_ > 0);
  const double at_servers = ((servers_ - (read_ / server_.read)) * server_.write) - streamed_;
  const double at_nodes = (nodes_ * node_links_ * hardware_.link) - read_;
  // Both were sized for the burst, so only rounding could leave less.
  const double spare = step("spare_write_bytes_per_s", "Left for writing", Unit::rate,
                            std::max(burst_, std::min(at_servers, at_nodes)),
                            "min(({} - {} reading) x {} - {}, {} links x {} - {})", servers_,
                            number(read_ / server_.read), rate(server_.write), rate(streamed_),
                            nodes_ * node_links_, rate(hardware_.link), rate(read_));
  const double blocking =
      step("blocking_stall_seconds", "Stall, blocking", Unit::seconds,
           checkpoint_ > 0 ? checkpoint_ / spare : 0, "{} / {}", bytes(checkpoint_), rate(spare));
  const double snapshot =
      step("async_stall_seconds", "Stall, asynchronous", Unit::seconds,
           checkpoint_ / (job_.gpus * hardware_.snapshot_rate), "{} / ({} GPUs x {})",
           bytes(checkpoint_), job_.gpus, rate(hardware_.snapshot_rate));
  const auto lost = [this](std::string_view key, std::string_view label, double stall) {
    return step(key, label, Unit::share, stall / (job_.interval + stall), "{} / ({} + {})",
                seconds(stall), seconds(job_.interval), seconds(stall));
  };
  const auto daily = [this](std::string_view key, double part) {
    step(key, "  in GPU hours a day", Unit::number, part * job_.gpus * 24, "{} x {} GPUs x 24",
         share(part), job_.gpus);
  };
  daily("blocking_gpu_hours_per_day", lost("blocking_lost_share", "Lost, blocking", blocking));
  daily("async_gpu_hours_per_day", lost("async_lost_share", "Lost, asynchronous", snapshot));
}

void Planner::fill_tiers() {
  const auto hold = [this](double size, std::string_view what) {
    if (size <= 0) return;
    plan_.tiers.back().bytes += size;
    plan_.tiers.back().holds.push_back(fmt::format("{} {}", bytes(size), what));
  };
  plan_.tiers.push_back({.name = "node"});
  hold(std::min(hardware_.node_cache, job_.dataset), "of the dataset, cached on each");

  plan_.tiers.push_back({.name = "weft"});
  hold(weights_, "of weights");
  hold(retained_, "of recent checkpoints");
  hold(resident_, "of the dataset");
  hold(job_.extra, "of other files");

  plan_.tiers.push_back({.name = "object"});
  hold(job_.object_rate ? job_.dataset : 0, "of the dataset, which is all of it");
  hold(job_.archive * checkpoint_, "of archived checkpoints");
}

}  // namespace

std::string format_figure(double value, Unit unit) {
  if (unit == Unit::bytes) return bytes(value);
  if (unit == Unit::rate) return rate(value);
  if (unit == Unit::seconds) return seconds(value);
  return unit == Unit::share ? share(value) : number(value);
}

Plan make_plan(const Job& job, const Hardware& hardware) { return Planner(job, hardware).run(); }

}  // namespace weft::sizing
