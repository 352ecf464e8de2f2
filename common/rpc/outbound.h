#pragma once

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <vector>

#include "common/cluster/ids.h"
#include "common/metrics/meter.h"
#include "common/rpc/call_report.h"
#include "common/rpc/frame.h"
#include "common/rpc/method.h"
#include "common/rpc/requester.h"
#include "common/runtime/sync.h"
#include "common/trust/keyring.h"

namespace weft {

struct CallOptions {
  SessionId session{};
  std::optional<Duration> timeout = std::nullopt;  // The endpoint's, unless set.

  // Memory that the request lets the server write. Such a request is never sent to a second
  // process: the call fails with ECONNRESET instead. If no reply came, this reference is kept
  // until the server can no longer write.
  std::shared_ptr<const void> exposed = nullptr;

  // Set to whether more than one process may have run the request.
  bool* sent_twice = nullptr;

  // Asked now and then. Once it says no the call fails with EREMCHG, or as at its deadline if it
  // has exposed memory. The request may have run or not.
  std::function<bool()> wanted = nullptr;

  Requester requester = {};

  // For the call's report. That goes into `reports` if it is set, and else to the observer.
  CallSubject subject = {};
  std::vector<CallReport>* reports = nullptr;
};

struct LocalNode {
  std::string cluster;
  NodeId id{};
  uint64_t incarnation = random_u64();  // Tells this process from others with the same id.
  Key key;
  std::set<std::string> revoked_keys;  // By name.
};

// The calling half of an endpoint: handshakes, slots, retransmission and deadlines.
class Outbound : Pinned {
 public:
  Outbound(Transport& transport, LocalNode self, const Keyring& keyring, Duration timeout);
  ~Outbound();

  // Fails with ETIMEDOUT at the deadline; the request may then have run or not.
  Task<Result<std::string>> call(MethodInfo method, NodeId to, std::string body,
                                 CallOptions options);

  void receive(const Frame& frame);
  void set_address(NodeId node, const Address& address);
  void meet_client(NodeId node, const Address& address, const Secret& shared);
  void forget(NodeId node);

  // The node's process has ended, and nothing takes its place. Until it is given an address again,
  // calls to it fail with EREMCHG, or with ECONNRESET if they have exposed memory to it.
  void retire(NodeId node);

  // Called now and then while a node leaves calls unanswered, in case it has moved.
  void on_silence(std::function<void(NodeId)> hook) { on_silence_ = std::move(hook); }

  // Hears of each call that has had a slot, as it ends. Null for nobody.
  using Observer = std::function<void(const CallReport&)>;
  void observe(Observer observer) { observer_ = std::move(observer); }
  [[nodiscard]] const Observer& observer() const { return observer_; }

  [[nodiscard]] Duration timeout() const { return timeout_; }
  [[nodiscard]] const metrics::Meters& meters() const { return meters_; }

 private:
  struct Call;
  struct Peer;

  std::shared_ptr<Peer> peer_of(NodeId node);
  void transmit(Peer& peer, Call& call);
  void greet(Peer& peer);
  void refused(Peer& peer, const Frame& frame);
  void welcomed(Peer& peer, const Frame& frame);
  void answered(Peer& peer, const Frame& frame);
  Task<> watch(std::shared_ptr<Peer> peer);
  Failure gave_up(Peer& peer, Call& call, Duration timeout);
  void report(const Call& call, Instant began, Duration taken) const;

  Transport& transport_;
  LocalNode self_;
  const Keyring& keyring_;
  Duration timeout_;
  bool ever_welcomed_ = false;
  uint64_t next_request_id_ = 1;
  std::map<NodeId, std::shared_ptr<Peer>> peers_;
  metrics::Meters meters_;
  std::function<void(NodeId)> on_silence_;
  Observer observer_;
};

}  // namespace weft
