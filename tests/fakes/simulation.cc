#include "tests/fakes/simulation.h"

#include <algorithm>
#include <cstdio>
#include <cstdlib>

namespace weft {
namespace {

// Each turn takes time, so that a coroutine that spins still runs into the limit.
constexpr Duration turn_time = 1us;

}  // namespace

Simulation::~Simulation() {
  while (!processes_.empty()) processes_.pop_back();
}

Process& Simulation::start(std::string name) {
  const double drift =
      most_drift_ == 0
          ? 0
          : most_drift_ * (static_cast<double>(timeline_.random().below(201)) - 100) / 100;
  processes_.push_back(std::make_unique<Process>(
      timeline_, std::make_unique<FakeTransport>(network_, std::move(name)), drift));
  living_.push_back(processes_.back().get());
  return *living_.back();
}

bool Simulation::step(Instant end) {
  std::erase_if(living_, [](const Process* process) { return !process->alive(); });
  if (now() > end) return false;
  const Instant event = timeline_.next_event().value_or(Instant::max());
  if (event <= now()) {
    timeline_.run_next_event();
    return true;
  }

  std::vector<Process*> runnable;
  Instant next = event;
  for (Process* process : living_) {
    const Instant ready = process->ready_at();
    next = std::min(next, ready);
    if (ready <= now()) runnable.push_back(process);
  }
  if (runnable.empty()) {
    timeline_.advance_to(std::min(next, end));
    return next <= end;
  }

  Process& process = *runnable[timeline_.random().below(runnable.size())];
  timeline_.note(process.name() + " runs");
  process.take_turn();
  timeline_.advance_to(now() + turn_time);
  return true;
}

bool Simulation::run_until(const std::function<bool()>& condition, Duration limit) {
  WEFT_ASSERT(Process::current() == nullptr);
  const Instant end = now() + limit;
  while (!condition()) {
    if (!step(end)) return false;
  }
  return true;
}

void Simulation::run_for(Duration duration) {
  run_until([] { return false; }, duration);
}

Failure Simulation::unfinished(const Process& process, Duration limit) const {
  if (!process.alive()) {
    return fail(ECANCELED, "{} crashed before its task ended (seed {})", process.name(),
                timeline_.seed());
  }
  return fail(ETIME, "a task of {} did not end in {:g} simulated seconds (seed {})", process.name(),
              in_seconds(limit), timeline_.seed());
}

void Simulation::abort_with(const Failure& failure) {
  fmt::print(stderr, "{}\n", failure.error().cause);
  std::abort();
}

}  // namespace weft
