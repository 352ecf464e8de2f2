#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "tests/fakes/fake_network.h"
#include "tools/sim/core/process.h"

// Runs the simulator's processes in an order that a seed chooses, over a network with faults:
//
//   Simulation simulation(seed);
//   Process& server = simulation.start("server");  // Its name is also its address.
//   auto& endpoint = server.make<Endpoint>(server.transport(), server.node("c", id), 60s);
//   Result<Reply> reply = simulation.run(client, caller.call(method, id, request));
//   server.crash();
//   Process& again = simulation.start("server");
namespace weft {

// Declare the stores and disks that outlive crashes before the simulation, so that they die later.
class Simulation : Pinned {
 public:
  static constexpr Duration default_limit = 10min;

  explicit Simulation(uint64_t seed) : timeline_(seed), network_(timeline_) {}
  ~Simulation();

  // The clocks of processes that start from now on run fast or slow, by up to this fraction.
  void set_drift(double most) { most_drift_ = most; }

  // No living process may have that name.
  Process& start(std::string name);

  // Runs everything until the task ends. If its process crashes first, or the limit passes, a
  // Result is ECANCELED or ETIME, and a task of another type aborts the program.
  template <class T>
  T run(Process& process, Task<T> task, Duration limit = default_limit) {
    const auto ending = std::make_shared<Ending<T>>();
    process.spawn(finish(std::move(task), ending));
    run_until([&] { return ending->done || !process.alive(); }, limit);
    if (ending->done && process.alive()) return ending->outcome.take();
    if constexpr (requires(T result) { result.failed_with(0); }) {
      return unfinished(process, limit);
    } else {
      abort_with(unfinished(process, limit));
    }
  }

  // Says whether the condition came true within the limit. It is checked after every turn.
  bool run_until(const std::function<bool()>& condition, Duration limit = default_limit);
  void run_for(Duration duration);

  [[nodiscard]] FakeNetwork& network() { return network_; }
  [[nodiscard]] Timeline& timeline() { return timeline_; }
  [[nodiscard]] Instant now() const { return timeline_.now(); }
  [[nodiscard]] uint64_t trace_hash() const { return timeline_.trace_hash(); }

 private:
  template <class T>
  struct Ending {
    detail::Outcome<T> outcome;
    bool done = false;
  };

  template <class T>
  static Task<> finish(Task<T> task, std::shared_ptr<Ending<T>> ending) {
    if constexpr (std::is_void_v<T>) {
      co_await task;
    } else {
      ending->outcome.return_value(co_await task);
    }
    ending->done = true;
  }

  // Gives one process or event its turn. False if nothing is due by then.
  bool step(Instant end);
  [[nodiscard]] Failure unfinished(const Process& process, Duration limit) const;
  [[noreturn]] static void abort_with(const Failure& failure);

  Timeline timeline_;
  FakeNetwork network_;
  std::vector<std::unique_ptr<Process>> processes_;
  std::vector<Process*> living_;
  double most_drift_ = 0;
};

}  // namespace weft
