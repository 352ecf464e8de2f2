#include "tools/exporter/figures.h"

#include <algorithm>
#include <cmath>

#include "common/proto/figures_methods.h"
#include "common/proto/meta_methods.h"
#include "common/proto/storage_methods.h"
#include "tools/exporter/reading.h"

namespace weft {
namespace {

using metrics::Family;
using metrics::Sheet;

// Chooses samples by their first label: a method, an operation or a result.
using Choice = std::function<bool(std::string_view)>;

bool any(std::string_view /*name*/) { return true; }

Choice only(std::string_view wanted) {
  return [wanted](std::string_view name) { return name == wanted; };
}

bool is_one_of(std::string_view name, std::initializer_list<MethodInfo> methods) {
  return std::ranges::find(methods, name, &MethodInfo::name) != methods.end();
}

bool is_change(std::string_view name) {
  using namespace method;
  return is_one_of(name, {create, method::remove, method::link, method::rename, set_attributes,
                          set_xattr, set_layout, publish});
}

// Not heartbeats, copying or administration, and not the waits for another program's lock.
bool is_awaited_request(std::string_view name) {
  using namespace method;
  return is_change(name) ||
         is_one_of(name,
                   {lookup, get_attributes, list, list_hashes, hold_open, hold_write, try_lock,
                    test_lock, unlock, sync_shard, method::read, read_small, read_ranges,
                    read_ranges_small, method::write, punch, sync_group, map_data});
}

bool is_awaited_operation(std::string_view name) { return name != "setlkw"; }

const std::map<metrics::Labels, Sheet::Sample>& samples_of(const Sheet& sheet,
                                                           const Family& family) {
  static const Sheet::Column none{};
  const auto found = sheet.columns().find(family.name);
  return (found == sheet.columns().end() ? none : found->second).samples;
}

Sheet::Sample sum_of(const Sheet& sheet, const Family& family, const Choice& chosen) {
  Sheet::Sample sum;
  for (const auto& [labels, sample] : samples_of(sheet, family)) {
    if (!labels.empty() && !chosen(labels.front().second)) continue;
    sum.value += sample.value;
    sum.latency.seconds += sample.latency.seconds;
    std::ranges::transform(sum.latency.buckets, sample.latency.buckets, sum.latency.buckets.begin(),
                           std::plus());
  }
  return sum;
}

// A counter's or a gauge's value, or how many a histogram has seen.
uint64_t count_of(const Sheet& sheet, const Family& family, const Choice& chosen = any) {
  const Sheet::Sample sum = sum_of(sheet, family, chosen);
  auto count = static_cast<uint64_t>(sum.value);
  for (const uint64_t bucket : sum.latency.buckets) count += bucket;
  return count;
}

bool any_is_zero(const Sheet& sheet, const Family& family) {
  return count_of(sheet, family) < samples_of(sheet, family).size();
}

uint64_t in_microseconds(double seconds) { return std::llround(seconds * 1e6); }

void add_work(const Sheet& sheet, const metrics::MeterFamilies& work, const Choice& chosen,
              pb::Figures& figures) {
  const metrics::Latency latency = sum_of(sheet, work.duration, chosen).latency;
  figures.mutable_ended()->Add(latency.buckets.begin(), latency.buckets.end());
  figures.set_taken_us(in_microseconds(latency.seconds));
  figures.set_running(count_of(sheet, work.running, chosen));
  figures.set_faults(count_of(sheet, work.faults));
}

pb::Figures of_mount(const Sheet& sheet) {
  pb::Figures figures;
  add_work(sheet, metrics::operations, is_awaited_operation, figures);
  figures.set_read_bytes(count_of(sheet, metrics::mount_read));
  figures.set_written_bytes(count_of(sheet, metrics::mount_written));
  figures.set_cache_hits(count_of(sheet, metrics::cache_reads, only("hit")));
  figures.set_cache_misses(count_of(sheet, metrics::cache_reads, only("miss")));
  figures.set_lookups(count_of(sheet, metrics::operations.duration, only("lookup")));
  figures.set_lookup_calls(count_of(sheet, metrics::calls.duration, only(method::lookup.name)));
  return figures;
}

pb::Figures of_service(const Sheet& sheet) {
  pb::Figures figures;
  add_work(sheet, metrics::requests, is_awaited_request, figures);
  figures.set_faulty(any_is_zero(sheet, metrics::target_healthy) ||
                     any_is_zero(sheet, metrics::store_healthy));
  figures.set_read_bytes(count_of(sheet, metrics::target_read));
  figures.set_written_bytes(count_of(sheet, metrics::target_written));
  figures.set_queued(count_of(sheet, metrics::target_waiting) +
                     count_of(sheet, metrics::buffer_waiters));
  figures.set_leading(count_of(sheet, metrics::leading) > 0);
  figures.set_sessions(count_of(sheet, metrics::shard_sessions));
  figures.set_changes(count_of(sheet, metrics::requests.duration, is_change));
  return figures;
}

Task<Result<pb::Figures>> answer(const ClusterView* first, Instant began, Caller /*caller*/,
                                 pb::Empty /*request*/) {
  const LocalNode& self = first->endpoint().self();
  const Sheet sheet = co_await read_reactors(first);
  pb::Figures figures = role_of(self.id) == Role::client ? of_mount(sheet) : of_service(sheet);
  figures.set_incarnation(self.incarnation);
  figures.set_age_us((now() - began) / 1us);
  for (const auto& [reactor, cpu] : samples_of(sheet, metrics::reactor_cpu)) {
    figures.add_reactor_cpu_us(in_microseconds(cpu.value));
  }
  co_return figures;
}

}  // namespace

void serve_figures(const ClusterView& first) {
  first.endpoint().serve(method::figures, std::bind_front(answer, &first, now()));
}

}  // namespace weft
