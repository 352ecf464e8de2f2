#pragma once

#include <deque>
#include <list>
#include <unordered_map>

#include "tools/sim/cpu.h"
#include "tools/sim/shared_link.h"

namespace weft::sim {

class Network;

// A process, with its core and its link.
struct Host : Pinned {
  struct Speeds {
    uint64_t link = 0;
    Duration wake{};
    Duration message{};
    Duration mib{};
    double slowness = 1;
  };

  Host(Network& network, Address name, Speeds its_speeds);

  Speeds speeds;
  Cpu cpu;
  SharedLink in;
  SharedLink out;
  Transport::Receiver receiver;
  Process process;
};

// Hosts on one switch. It loses nothing. Transfers take their time but move no bytes, so that all
// file data must be zeros, as fresh buffers are. The checksums would show any that was not.
class Network : Pinned {
 public:
  Network(Timeline& timeline, Duration latency, uint32_t cores)
      : timeline_(timeline), latency_(latency), cores_(timeline, cores) {}

  Host& add_host(Address name, Host::Speeds speeds);
  [[nodiscard]] Host& host(const Address& name) const { return *named_.at(name); }

  // What takes one route goes in order, and must pass both of its links. Messages do not wait
  // behind file data, or the reply to a read would come a whole transfer late.
  struct Route {
    Host* from = nullptr;
    Host* to = nullptr;
    bool for_data = false;

    auto operator<=>(const Route&) const = default;
  };
  void carry(Route route, uint64_t bytes, std::function<void()> arrived);

 private:
  friend struct Host;

  struct Parcel {
    uint64_t bytes = 0;
    std::function<void()> arrived;
  };
  struct Connection {
    std::list<Parcel> parcels;
    int links_left = 0;  // For the first of them.
  };
  using Connections = std::map<Route, Connection>;

  void send_first(Connections::iterator connection);
  void passed_link(Connections::iterator connection);

  Timeline& timeline_;
  Duration latency_;
  Cores cores_;
  Connections busy_;
  std::unordered_map<Address, Host*> named_;
  std::deque<Host> hosts_;
};

}  // namespace weft::sim
