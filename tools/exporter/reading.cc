#include "tools/exporter/reading.h"

#include <sys/statvfs.h>
#include <unistd.h>

#include <ctime>
#include <fstream>

#include "common/metrics/incidents.h"
#include "common/metrics/source.h"
#include "common/runtime/log.h"
#include "common/runtime/reactor_thread.h"

namespace weft {
namespace {

using metrics::Sheet;

const WallTime started_at = std::chrono::system_clock::now();

double cpu_seconds(clockid_t clock) {
  timespec time{};
  ::clock_gettime(clock, &time);
  return in_seconds(std::chrono::seconds(time.tv_sec) + Duration(time.tv_nsec));
}

// Runs on that reactor.
Task<Result<Sheet>> read_reactor(const ClusterView* view, size_t reactor) {
  Sheet sheet;
  const Endpoint& endpoint = view->endpoint();
  sheet.add(metrics::requests, endpoint.inbound().meters());
  sheet.add(metrics::calls, endpoint.outbound().meters());
  sheet.add(metrics::refused_peers, endpoint.inbound().refused());
  sheet.add(metrics::reactor_cpu, cpu_seconds(CLOCK_THREAD_CPUTIME_ID),
            metrics::label("reactor", reactor));
  for (size_t kind = 0; kind < metrics::incidents.size(); ++kind) {
    sheet.add(metrics::incident_count, metrics::incidents.at(kind),
              {{"kind", std::string(metrics::incident_names.at(kind))}});
  }
  metrics::Source::write_all(sheet);
  co_return sheet;
}

}  // namespace

Task<Sheet> read_reactors(const ClusterView* first) {
  std::vector<Task<Result<Sheet>>> readings;
  readings.push_back(read_reactor(first, 0));
  for (const auto& [thread, view] : first->siblings()) {
    readings.push_back(thread->run(std::bind_front(read_reactor, view, readings.size())));
  }
  const Result<std::vector<Sheet>> sheets = co_await gather(std::move(readings));
  Sheet sum;
  for (const Sheet& sheet : *sheets) sum.add(sheet);
  co_return sum;
}

Sheet read_process(const std::string& dir) {
  Sheet sheet;
  sheet.add(metrics::process_start, in_seconds(started_at.time_since_epoch()));
  sheet.add(metrics::process_cpu, cpu_seconds(CLOCK_PROCESS_CPUTIME_ID));
  uint64_t mapped_pages = 0;
  uint64_t resident_pages = 0;
  if (std::ifstream("/proc/self/statm") >> mapped_pages >> resident_pages) {
    sheet.add(metrics::process_memory, resident_pages * ::getpagesize());
  }
  sheet.add(metrics::log_events, log::events(log::Level::warning), {{"level", "warning"}});
  sheet.add(metrics::log_events, log::events(log::Level::error), {{"level", "error"}});
  if (struct statvfs space{}; !dir.empty() && ::statvfs(dir.c_str(), &space) == 0) {
    sheet.add(metrics::disk_size, space.f_blocks * space.f_frsize);
    sheet.add(metrics::disk_free, space.f_bavail * space.f_frsize);
  }
  return sheet;
}

}  // namespace weft
