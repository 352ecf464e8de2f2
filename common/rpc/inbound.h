#pragma once

#include <functional>
#include <map>
#include <memory>

#include "common/rpc/outbound.h"

namespace weft {

namespace pb {
class Hello;
}

// Who sent a request. A resent request has the same session, id and slot, in any process that
// receives it, and a slot's ids only rise; a service that stores replies keys them so.
struct Caller {
  NodeId node{};
  Address address;
  SessionId session{};
  uint64_t request_id = 0;
  uint16_t slot = 0;
  const KeyHolder* key = nullptr;  // Good until the handler ends.
  Requester requester = {};
  ServerTime* time = nullptr;  // For the handler to add to, until it ends.

  [[nodiscard]] const Rights& rights() const { return key->rights; }
};

// The serving half of an endpoint: it admits peers, and runs each request once.
class Inbound : Pinned {
 public:
  // The body is valid until the handler first suspends.
  using Handler = std::function<Task<Result<std::string>>(Caller, std::string_view body)>;

  // Clients are in no map, so `outbound` learns their addresses from their handshakes.
  Inbound(Transport& transport, LocalNode self, const Keyring& keyring, Outbound& outbound);
  ~Inbound();

  void serve(MethodInfo method, Handler handler);
  void receive(const Frame& frame);
  void answer_as(NodeId alias, std::function<Task<>()> may_reply);

  // Until this is called, peers get no answer, as if the process had not started yet.
  void open() { open_ = true; }

  // Nor do they after this, even to the requests that are running.
  void close() { open_ = false; }

  [[nodiscard]] const metrics::Meters& meters() const { return meters_; }

  // Handshakes and requests that proved no key.
  [[nodiscard]] uint64_t refused() const { return refused_; }

 private:
  struct Channel;
  struct Service {
    MethodInfo method;
    Handler handler;
    metrics::Meter* meter = nullptr;
  };

  void greet(const Frame& frame);
  Result<KeyHolderRef> identify(const Frame& frame, const pb::Hello& hello);
  const Channel* admit(const Frame& frame, const pb::Hello& hello, const KeyHolderRef& key);
  [[nodiscard]] uint64_t challenge_for(const pb::Hello& hello) const;
  bool may_answer_stranger();
  std::shared_ptr<Channel>* find_channel(const FrameHeader& header);
  void request(const Frame& frame);
  Task<> run(std::shared_ptr<Channel> channel, Frame frame);
  void answer(const Address& to, NodeId as, FrameHeader header, const Result<std::string>& result,
              const Secret& secret);
  void drop_idle_channels();

  Transport& transport_;
  LocalNode self_;
  const Keyring& keyring_;
  Outbound& outbound_;
  NodeId alias_ = self_.id;
  std::function<Task<>()> may_reply_;
  bool open_ = false;
  Instant next_sweep_;
  uint64_t channels_dropped_ = 0;
  uint64_t refused_ = 0;
  Instant strangers_since_;
  size_t strangers_answered_ = 0;
  std::map<uint16_t, Service> services_;
  metrics::Meters meters_;
  std::map<std::pair<NodeId, NodeId>, std::shared_ptr<Channel>> channels_;  // By caller and callee.
};

}  // namespace weft
