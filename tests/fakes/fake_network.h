#pragma once

#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <set>

#include "tools/sim/core/process.h"

namespace weft {

class FakeTransport;

// Carries the messages and transfers of fake transports, whose addresses are plain names.
class FakeNetwork : Pinned {
 public:
  // They can be changed at any time. The chances apply to each message or transfer.
  struct Faults {
    Duration least_latency = 20us;
    Duration most_latency = 200us;
    double loss = 0;
    double duplication = 0;
    double reordering = 0;  // A message is held back, for up to `longest_hold`.
    Duration longest_hold = 500ms;
    double transfer_failure = 0;
  };

  // Sees each message as it is sent, and returns false to lose it. It may crash a process.
  using Filter = std::function<bool(const Address& from, const Address& to, std::string_view)>;

  explicit FakeNetwork(Timeline& timeline) : timeline_(timeline) {}

  [[nodiscard]] Faults& faults() { return faults_; }
  void set_filter(Filter filter) { filter_ = std::move(filter); }

  // Nothing passes, in either direction, until heal().
  void partition(const Address& one, const Address& other) {
    cuts_.insert(std::minmax(one, other));
  }
  void isolate(const Address& address) { isolated_.insert(address); }
  void heal();

 private:
  friend class FakeTransport;

  void carry(const Address& from, const Address& to, std::string message);
  Duration latency();
  [[nodiscard]] FakeTransport* reach(const Address& from, const Address& to) const;

  Timeline& timeline_;
  Faults faults_;
  Filter filter_;
  std::map<Address, FakeTransport*> attached_;
  std::set<std::pair<Address, Address>> cuts_;
  std::set<Address> isolated_;
  std::map<std::pair<Address, Address>, Instant> last_arrival_;
  uint64_t next_key_ = 1;
};

class FakeTransport final : public Port {
 public:
  FakeTransport(FakeNetwork& network, Address address);
  ~FakeTransport() override;

  [[nodiscard]] const Address& address() const override { return address_; }

  void set_receiver(Receiver receiver) override { receiver_ = std::move(receiver); }
  void send(const Address& to, std::span<const std::string_view> parts) override;
  Result<std::unique_ptr<Region>> register_memory(std::span<char> memory, Access access) override;
  Task<Status> pull(Address peer, RemoteBuffer from, std::span<char> into,
                    const Region& region) override;
  Task<Status> push(Address peer, std::span<const char> from, const Region& region,
                    RemoteBuffer to) override;

  [[nodiscard]] bool has_arrivals() const override { return !arrivals_.empty(); }
  void poll() override;
  void detach() override;

 private:
  friend class FakeNetwork;
  class FakeRegion;
  struct Transfer;

  Task<Status> run(Address peer, std::shared_ptr<Transfer> transfer);
  Status serve(Transfer& transfer);

  struct Arrival {
    std::string message;
    std::shared_ptr<Transfer> transfer;
  };

  FakeNetwork& network_;
  Address address_;
  bool attached_ = true;
  Receiver receiver_;
  std::deque<Arrival> arrivals_;
  std::map<uint64_t, std::span<char>> exposed_;
};

}  // namespace weft
