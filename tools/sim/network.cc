#include "tools/sim/network.h"

#include "common/runtime/sync.h"

namespace weft::sim {
namespace {

// What asks for a pull's bytes, and what acknowledges a push's.
constexpr uint64_t control_bytes = 64;

class AnyRegion final : public Region {
 public:
  [[nodiscard]] RemoteBuffer remote(const char* /*place*/) const override { return {.key = 1}; }
};

// A transfer is a trip there and back, with the bytes on one of its two legs.
class ModelPort final : public Port {
 public:
  ModelPort(Network& network, Host& host, Address address)
      : network_(network), host_(host), address_(std::move(address)) {}

  [[nodiscard]] const Address& address() const override { return address_; }
  void set_receiver(Receiver receiver) override { host_.receiver = std::move(receiver); }
  [[nodiscard]] bool has_arrivals() const override { return host_.cpu.has_work(); }
  void poll() override { host_.cpu.do_next_work(); }
  void detach() override { attached_ = false; }

  void send(const Address& to, std::span<const std::string_view> parts) override {
    if (!attached_) return;
    const auto message = std::make_shared<std::string>();
    for (const std::string_view part : parts) *message += part;
    WEFT_ASSERT(message->size() <= max_message_size);
    Host& peer = network_.host(to);
    deliver({&host_, &peer}, message->size(), peer.speeds.message, [&peer, message] {
      if (peer.receiver) peer.receiver(*message);
    });
  }

  Result<std::unique_ptr<Region>> register_memory(std::span<char> /*memory*/,
                                                  Access /*access*/) override {
    return std::make_unique<AnyRegion>();
  }
  Task<Status> pull(Address peer, RemoteBuffer /*from*/, std::span<char> into,
                    const Region& /*region*/) override {
    return transfer(&network_.host(peer), 0, into.size());
  }
  Task<Status> push(Address peer, std::span<const char> from, const Region& /*region*/,
                    RemoteBuffer /*to*/) override {
    return transfer(&network_.host(peer), from.size(), 0);
  }

 private:
  static Duration time_for(const Host& host, uint64_t bytes) {
    return host.speeds.mib * static_cast<int64_t>(bytes) / static_cast<int64_t>(mib);
  }

  // During a turn of the sender. The work is done in a turn of the receiver, at that cost.
  void deliver(Network::Route route, uint64_t bytes, Duration cost, Cpu::Work work) {
    route.from->cpu.after_turn([this, route, bytes, cost, work = std::move(work)] mutable {
      network_.carry(route, bytes, [route, cost, work = std::move(work)] mutable {
        route.to->cpu.post(cost, std::move(work));
      });
    });
  }

  Task<Status> transfer(Host* peer, uint64_t there, uint64_t back) {
    const auto ended = std::make_shared<WaitQueue>();
    const auto come_back = [this, peer, back, ended] {
      deliver({peer, &host_, back > 0}, control_bytes + back, time_for(host_, back),
              [ended] { ended->wake_all(); });
    };
    host_.cpu.charge(time_for(host_, there));
    deliver({&host_, peer, there > 0}, control_bytes + there, time_for(*peer, there + back),
            come_back);
    co_await ended->wait();
    co_return {};
  }

  Network& network_;
  Host& host_;
  Address address_;
  bool attached_ = true;
};

}  // namespace

Host::Host(Network& network, Address name, Speeds its_speeds)
    : speeds(its_speeds),
      cpu(network.timeline_, network.cores_, speeds.wake, speeds.slowness),
      in(network.timeline_, speeds.link / speeds.slowness),
      out(network.timeline_, speeds.link / speeds.slowness),
      process(network.timeline_, std::make_unique<ModelPort>(network, *this, std::move(name))) {
  cpu.run(process);
}

Host& Network::add_host(Address name, Host::Speeds speeds) {
  Host& host = hosts_.emplace_back(*this, name, speeds);
  named_.emplace(std::move(name), &host);
  return host;
}

void Network::carry(Route route, uint64_t bytes, std::function<void()> arrived) {
  const auto [connection, was_idle] = busy_.try_emplace(route);
  connection->second.parcels.push_back({.bytes = bytes, .arrived = std::move(arrived)});
  if (was_idle) send_first(connection);
}

void Network::send_first(Connections::iterator connection) {
  const Route& route = connection->first;
  connection->second.links_left = 2;
  for (SharedLink* link : {&route.from->out, &route.to->in}) {
    link->pass(connection->second.parcels.front().bytes,
               [this, connection] { passed_link(connection); });
  }
}

void Network::passed_link(Connections::iterator connection) {
  auto& [parcels, links_left] = connection->second;
  if (--links_left > 0) return;
  timeline_.at(timeline_.now() + latency_, std::move(parcels.front().arrived));
  parcels.pop_front();
  if (!parcels.empty()) return send_first(connection);
  busy_.erase(connection);
}

}  // namespace weft::sim
