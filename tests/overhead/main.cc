// The inner loops of tools/measure/overhead.py, in C++ so that no interpreter dilutes the shares.
//
//   overhead statistics            prints the nanoseconds that each kind of statistic costs
//   overhead WORKLOAD PATH COUNT   prints the CPU seconds that it took for so many operations

#include <fcntl.h>
#include <sys/stat.h>

#include <cstdlib>
#include <ctime>
#include <random>

#include "common/metrics/meter.h"
#include "common/rpc/reply_time.h"
#include "common/runtime/descriptor.h"
#include "server/sharing/job_ledger.h"

namespace weft {
namespace {

double cpu_seconds() {
  timespec time{};
  ::clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &time);
  return static_cast<double>(time.tv_sec) + (static_cast<double>(time.tv_nsec) / 1e9);
}

// Keeps the compiler from leaving out the work on an object.
void keep(auto& object) { asm volatile("" : : "r"(&object) : "memory"); }

void print_cost(std::string_view name, auto step) {
  constexpr uint32_t steps = 5'000'000;
  const double began = cpu_seconds();
  for (uint32_t i = 0; i < steps; ++i) step(i);
  fmt::print("{} {:.1f}\n", name, (cpu_seconds() - began) * 1e9 / steps);
}

// Each with its readings of the clock, though some of those serve deadlines as well.
void time_statistics() {
  constexpr uint32_t methods = 32;
  constexpr uint32_t jobs = 64;
  SystemClock clock;
  Reactor reactor(clock);
  const Reactor::Scope scope(reactor);

  metrics::Meters meters;
  print_cost("meter", [&](uint32_t i) {
    metrics::Meter& meter = meters.of(i % methods, "method");
    meter.end(meter.begin(), i % 2 == 0 ? 0 : ENOENT);
    keep(meter);
  });
  print_cost("reply", [](uint32_t i) {
    ServerTime time{.target = TargetId{i}};
    FrameHeader header;
    keep(time);
    write_time(time, i * 1ns, header);
    keep(header);
  });
  JobLedger ledger;
  print_cost("ledger", [&](uint32_t i) {
    JobLedger::Use& use = ledger.of(slurm_job(i % jobs), now());
    ++use.requests;
    use.read_bytes += i;
    keep(use);
  });
}

Status stat_file(const std::string& path, uint64_t count) {
  struct stat status{};
  for (uint64_t i = 0; i < count; ++i) {
    if (::stat(path.c_str(), &status) != 0) return fail_errno(path);
  }
  return {};
}

Status read_at_random(const std::string& path, uint64_t count) {
  constexpr ssize_t size = 4096;
  alignas(size) std::array<char, size> block{};
  const Descriptor file(::open(path.c_str(), O_RDONLY | O_DIRECT));
  const off_t blocks = file ? ::lseek(file.get(), 0, SEEK_END) / size : 0;
  if (blocks <= 0) return fail_errno(path);
  std::minstd_rand random(std::random_device{}());
  for (uint64_t i = 0; i < count; ++i) {
    const off_t offset = static_cast<off_t>(random()) % blocks * size;
    if (::pread(file.get(), block.data(), size, offset) != size) return fail_errno(path);
  }
  return {};
}

Status create_files(const std::string& directory, uint64_t count) {
  for (uint64_t i = 0; i < count; ++i) {
    const std::string path = fmt::format("{}/{}-{}", directory, ::getpid(), i);
    if (!Descriptor(::open(path.c_str(), O_WRONLY | O_CREAT | O_EXCL, 0644))) {
      return fail_errno(path);
    }
  }
  return {};
}

Status run(const std::vector<std::string>& words) {
  if (words == std::vector<std::string>{"statistics"}) {
    time_statistics();
    return {};
  }
  const std::map<std::string, Status (*)(const std::string&, uint64_t)> workloads{
      {"stat", stat_file}, {"read", read_at_random}, {"create", create_files}};
  if (words.size() != 3 || !workloads.contains(words[0])) {
    return fail(EINVAL, "usage: overhead statistics | overhead stat|read|create PATH COUNT");
  }
  const double began = cpu_seconds();
  WEFT_TRY(workloads.at(words[0])(words[1], std::strtoull(words[2].c_str(), nullptr, 10)));
  fmt::print("{}\n", cpu_seconds() - began);
  return {};
}

}  // namespace
}  // namespace weft

int main(int argc, char** argv) {
  const weft::Status status = weft::run({argv + 1, argv + argc});
  if (!status) fmt::print(stderr, "{}\n", status.error().message());
  return status ? 0 : 1;
}
