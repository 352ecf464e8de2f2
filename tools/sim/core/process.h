#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "common/cluster/ids.h"
#include "common/fabric/transport.h"
#include "common/runtime/reactor.h"
#include "tools/sim/core/timeline.h"

namespace weft {

struct LocalNode;
class VirtualClock;

// A simulated transport. As with a real provider, what arrives waits until the owner calls poll().
class Port : public Transport {
 public:
  [[nodiscard]] std::string provider() const override { return "simulated"; }
  [[nodiscard]] Result<Address> resolve(std::string_view name) const override {
    return Address(name);
  }
  [[nodiscard]] std::string describe(const Address& address) const override { return address; }

  [[nodiscard]] virtual bool has_arrivals() const = 0;
  virtual void poll() = 0;

  // Leaves the network for good, and frees the address.
  virtual void detach() = 0;
};

// One life of a process. The object lasts as long as the simulation, but what it holds does not.
class Process : Pinned {
 public:
  // The port's address is its name. Its clock runs fast by the fraction `drift`.
  Process(Timeline& timeline, std::unique_ptr<Port> port, double drift = 0);
  ~Process();

  // The process whose code is running, or null outside any.
  static Process* current();

  [[nodiscard]] const std::string& name() const { return name_; }
  [[nodiscard]] Transport& transport() { return *port_; }
  [[nodiscard]] LocalNode node(std::string cluster, NodeId id);

  // Calls the function as this process, so that it may use now(), random_u64() and spawn().
  template <class Function>
  decltype(auto) enter(Function&& function) {
    const Scope scope(*this);
    return std::forward<Function>(function)();
  }
  void spawn(Task<> task);

  // For whoever schedules it: from when it has something to do, and one round of its event loop.
  [[nodiscard]] Instant ready_at() const;
  void take_turn();

  // The process owns these objects. They die after its tasks, newest first.
  template <class T, class... Args>
  T& make(Args&&... args) {
    const Scope scope(*this);
    return keep(std::make_unique<T>(std::forward<Args>(args)...));
  }
  template <class T>
  T& keep(std::unique_ptr<T> object) {
    T& kept = *object;
    objects_.emplace_back(std::move(object));
    return kept;
  }

  // As SIGSTOP and SIGCONT: messages to it, and transfers with it, wait.
  void pause();
  void resume();

  // As SIGKILL. Called from the process's own code, it cuts the process off from the network at
  // once and destroys it after the turn; a fake that outlives it should check alive() meanwhile.
  void crash();
  [[nodiscard]] bool alive() const { return alive_; }

 private:
  class Scope : Pinned {
   public:
    explicit Scope(Process& process);
    ~Scope();

   private:
    Process& process_;
    Process* previous_;
    Reactor::Scope reactor_scope_;
  };

  void tear_down();

  Timeline& timeline_;
  std::string name_;
  std::unique_ptr<VirtualClock> clock_;
  Reactor reactor_;
  std::unique_ptr<Port> port_;
  std::vector<std::shared_ptr<void>> objects_;
  int depth_ = 0;  // Scopes of this process on the stack.
  bool paused_ = false;
  bool alive_ = true;
};

}  // namespace weft
