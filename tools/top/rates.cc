#include "tools/top/rates.h"

#include <algorithm>

#include "common/cluster/sharing.h"
#include "common/metrics/meter.h"

namespace weft::top {
namespace {

using Figures = std::optional<pb::Figures>;
using Use = pb::JobUseReply::Job;

// A job that pauses between its steps keeps its row.
constexpr Duration job_listed_for = 1min;

double growth(uint64_t from, uint64_t to) { return to < from ? 0 : static_cast<double>(to - from); }

std::optional<double> ratio(double part, double whole) {
  return whole > 0 ? std::optional(part / whole) : std::nullopt;
}

// What the map has for the key, or else a value with nothing in it.
template <class Key, class Value>
const Value& value_in(const std::map<Key, Value>& map, Key key) {
  static const Value none{};
  const auto found = map.find(key);
  return found == map.end() ? none : found->second;
}

uint64_t element(const auto& counts, int index) {
  return index < counts.size() ? counts[index] : 0;
}

// The bound of the bucket that holds the 99th percentile. The last bucket counts as the one before.
void add_latency(const pb::Figures& from, const pb::Figures& to, Row& row) {
  constexpr auto& bounds = metrics::Latency::bounds;
  std::array<double, bounds.size() + 1> up_to{};
  double ended = 0;
  for (int i = 0; std::cmp_less(i, up_to.size()); ++i) {
    up_to.at(i) = ended += growth(element(from.ended(), i), element(to.ended(), i));
  }
  row[Figure::operation_rate] = ended / *row.seconds;
  if (ended == 0) return;
  const size_t bucket = std::ranges::lower_bound(up_to, ended * 99 / 100) - up_to.begin();
  row[Figure::mean_ms] = growth(from.taken_us(), to.taken_us()) / 1000 / ended;
  row[Figure::p99_ms] = in_seconds(bounds.at(std::min(bucket, bounds.size() - 1))) * 1000;
}

// Of the busiest reactor, since one at its limit holds the process back.
void add_cpu(const pb::Figures& from, const pb::Figures& to, Row& row) {
  if (from.reactor_cpu_us_size() != to.reactor_cpu_us_size()) return;
  double most_us = 0;
  for (int i = 0; i < to.reactor_cpu_us_size(); ++i) {
    most_us = std::max(most_us, growth(from.reactor_cpu_us(i), to.reactor_cpu_us(i)));
  }
  row[Figure::cpu_share] = std::min(most_us / 1e6 / *row.seconds, 1.0);
}

void add_rates(const pb::Figures& from, const pb::Figures& to, Row& row) {
  const auto grown = [&](auto count) { return growth((from.*count)(), (to.*count)()); };
  const double seconds = grown(&pb::Figures::age_us) / 1e6;
  if (seconds == 0) return;
  row.seconds = seconds;
  row[Figure::read_rate] = grown(&pb::Figures::read_bytes) / seconds;
  row[Figure::write_rate] = grown(&pb::Figures::written_bytes) / seconds;
  row[Figure::change_rate] = grown(&pb::Figures::changes) / seconds;
  row[Figure::fault_rate] = grown(&pb::Figures::faults) / seconds;
  const double hits = grown(&pb::Figures::cache_hits);
  row[Figure::cache_hit_share] = ratio(hits, hits + grown(&pb::Figures::cache_misses));
  const double lookups = grown(&pb::Figures::lookups);
  row[Figure::name_hit_share] =
      ratio(std::max(lookups - grown(&pb::Figures::lookup_calls), 0.0), lookups);
  add_latency(from, to, row);
  add_cpu(from, to, row);
}

// A process that has restarted is compared with its own start.
void add_figures(const Figures& earlier, const Figures& latest, Row& row) {
  if (!latest) return;
  row[Figure::running] = latest->running();
  row[Figure::queued] = latest->queued();
  if (!earlier) return;
  const bool restarted = earlier->incarnation() != latest->incarnation();
  add_rates(restarted ? pb::Figures::default_instance() : *earlier, *latest, row);
}

State state_of(const Snapshot::Service& service) {
  if (!service.figures) return service.down ? State::down : State::silent;
  return service.figures->faulty() ? State::faulty : State::up;
}

Row service_row(const Snapshot& earlier, const Snapshot& latest, NodeId node) {
  const Snapshot::Service& service = value_in(latest.services, node);
  Row row{.name = name_of(node), .id = number_of(node), .state = state_of(service)};
  add_figures(value_in(earlier.services, node).figures, service.figures, row);
  return row;
}

Row shard_row(const Snapshot& earlier, const Snapshot& latest, ShardId shard, NodeId primary) {
  Row row = service_row(earlier, latest, primary);
  row.name = fmt::format("shard {} on {}", raw(shard), row.name);
  row.id = raw(shard);
  if (row.state == State::up && !latest.services.at(primary).figures->leading()) {
    row.state = State::starting;
  }
  return row;
}

Row client_row(const Snapshot::Client& earlier, const Snapshot::Client& latest) {
  const pb::ClientList::Client& about = latest.about;
  const std::string place =
      about.mount_point().empty() ? std::to_string(about.pid()) : about.mount_point();
  Row row{.name = about.host_name() + ":" + place,
          .id = about.session(),
          .pid = about.pid(),
          .state = latest.answered ? State::up : State::silent};
  add_figures(earlier.figures, latest.figures, row);
  return row;
}

// What the drives did for one job, or at one server.
struct Tally {
  void add(const Use& from, const Use& to, double seconds) {
    read_rate += growth(from.read_bytes(), to.read_bytes()) / seconds;
    write_rate += growth(from.written_bytes(), to.written_bytes()) / seconds;
    request_rate += growth(from.requests(), to.requests()) / seconds;
    waited_ms_rate += growth(from.waited_us(), to.waited_us()) / 1000 / seconds;
    queued += to.waiting();
  }

  [[nodiscard]] std::optional<double> wait_ms() const {
    return ratio(waited_ms_rate, request_rate);
  }

  double read_rate = 0;
  double write_rate = 0;
  double request_rate = 0;
  double waited_ms_rate = 0;
  uint64_t queued = 0;
};

struct Tallies {
  std::map<JobId, Tally> jobs;
  std::map<NodeId, Tally> servers;
};

// A job's counts start again when the server restarts, or forgets the job.
bool has_restarted(const Use& from, const Use& to) {
  return to.requests() < from.requests() || to.read_bytes() < from.read_bytes() ||
         to.written_bytes() < from.written_bytes();
}

void tally(NodeId reactor, const Snapshot::Ledger& from, const Snapshot::Ledger& to,
           Tallies& sums) {
  const double seconds = in_seconds(to.taken_at - from.taken_at);
  if (seconds <= 0) return;
  const NodeId server = node_id(Role::storage, static_cast<uint32_t>(number_of(reactor)));
  std::map<uint64_t, Use> earlier;
  for (const Use& use : from.use.jobs()) earlier[use.id()] = use;
  for (const Use& use : to.use.jobs()) {
    Use& before = earlier[use.id()];
    if (has_restarted(before, use)) before.Clear();
    const bool active = use.waiting() > 0 || use.requests() > before.requests() ||
                        std::cmp_less(use.idle_ms(), job_listed_for / 1ms);
    if (!active) continue;
    sums.jobs[JobId{use.id()}].add(before, use, seconds);
    sums.servers[server].add(before, use, seconds);
  }
}

Row job_row(JobId job, const Tally& tally) {
  Row row{.name = name_of(job)};
  row[Figure::read_rate] = tally.read_rate;
  row[Figure::write_rate] = tally.write_rate;
  row[Figure::operation_rate] = tally.request_rate;
  row[Figure::wait_ms] = tally.wait_ms();
  row[Figure::queued] = tally.queued;
  return row;
}

}  // namespace

Frame frame_between(const Snapshot& earlier, const Snapshot& latest) {
  Tallies tallies;
  for (const auto& [reactor, ledger] : latest.ledgers) {
    const auto& before = value_in(earlier.ledgers, reactor);
    if (before && ledger) tally(reactor, *before, *ledger, tallies);
  }

  Frame frame;
  for (const auto& [job, sum] : tallies.jobs) frame[View::job].push_back(job_row(job, sum));
  for (const auto& [session, client] : latest.clients) {
    frame[View::client].push_back(client_row(value_in(earlier.clients, session), client));
  }
  std::ranges::sort(frame[View::client], {},
                    [](const Row& row) { return std::tie(row.name, row.id); });
  for (const auto& [node, service] : latest.services) {
    if (!service.figures) frame.unanswered.push_back(name_of(node));
    if (role_of(node) != Role::storage) continue;
    Row& row = frame[View::server].emplace_back(service_row(earlier, latest, node));
    if (service.figures) row[Figure::wait_ms] = tallies.servers[node].wait_ms();
  }
  for (const auto& [shard, primary] : latest.primaries) {
    frame[View::shard].push_back(shard_row(earlier, latest, shard, primary));
  }
  return frame;
}

Snapshot carried_over(const Snapshot& earlier, Snapshot latest) {
  for (auto& [node, service] : latest.services) {
    if (!service.figures) service.figures = value_in(earlier.services, node).figures;
  }
  for (auto& [session, client] : latest.clients) {
    if (!client.figures) client.figures = value_in(earlier.clients, session).figures;
  }
  for (auto& [reactor, ledger] : latest.ledgers) {
    if (!ledger) ledger = value_in(earlier.ledgers, reactor);
  }
  return latest;
}

}  // namespace weft::top
