#include "common/rpc/outbound.h"

#include <algorithm>
#include <vector>

#include "common/proto/trust.pb.h"

namespace weft {
namespace {

// The transport loses messages only with a connection, so resending can afford to be slow.
constexpr Duration first_resend = 250ms;
constexpr Duration longest_resend = 1s;
constexpr Duration watch_interval = 50ms;
constexpr Duration silence = 500ms;

// A server that is flooded by strangers may not tell us that it has lost our channel.
constexpr Duration doubt_interval = 2s;

// How long bytes that a dead process pushed may still be on their way.
constexpr Duration drain_time = 2s;

struct SlotPool {
  std::vector<uint16_t> free;
  uint16_t made = 0;
  uint16_t admitted = 0;
  WaitQueue waiting;
};

// A call's place in a lane. It passes straight to the first in line, who is woken as its owner.
class Place : Pinned {
 public:
  explicit Place(SlotPool& lane) : lane_(lane) {}
  ~Place() {
    if (lane_.waiting.empty()) --lane_.admitted;
    lane_.waiting.wake_one();
  }

 private:
  SlotPool& lane_;
};

}  // namespace

struct Outbound::Call : Pinned {
  Call(Peer& to, MethodInfo info, uint64_t request_id, CallOptions how);
  ~Call();

  void finish(Result<std::string> outcome) {
    if (!result) result = std::move(outcome);
    finished.wake_all();
  }

  Peer& peer;
  MethodInfo method;
  uint64_t id;
  CallOptions options;
  uint16_t slot = 0;
  std::string body;
  uint64_t channel = 0;  // The one it was last sent on.
  Instant started = now();
  Instant deadline;
  Instant resend_at;
  Duration backoff = first_resend;
  bool overdue = false;
  uint32_t target = 0;  // These three as in the reply's header.
  uint32_t queued_us = 0;
  uint32_t served_us = 0;
  std::optional<Result<std::string>> result;
  WaitQueue finished;
};

struct Outbound::Peer {
  struct Quarantined {
    std::shared_ptr<const void> memory;
    uint64_t channel = 0;
    std::optional<Instant> safe_at;
  };

  NodeId node{};
  Address address;
  Secret shared{};
  uint64_t nonce = 0;  // Drawn anew after each welcome, so that none can be replayed.
  uint64_t challenge = 0;
  uint64_t channel = 0;  // 0 until a handshake has passed.
  Secret secret{};       // The channel's.
  Instant heard_at;
  Instant greet_at;
  Instant complain_at;
  bool watched = false;
  bool retired = false;
  std::string refusal;
  std::array<SlotPool, 3> lanes;
  std::map<uint64_t, Call*> calls;
  std::map<uint64_t, Quarantined> quarantine;
};

Outbound::Call::Call(Peer& to, MethodInfo info, uint64_t request_id, CallOptions how)
    : peer(to), method(info), id(request_id), options(std::move(how)) {
  SlotPool& lane = peer.lanes.at(raw(method.lane));
  if (lane.free.empty()) lane.free.push_back((raw(method.lane) * slots_per_lane) + lane.made++);
  slot = lane.free.back();
  lane.free.pop_back();
  peer.calls.emplace(id, this);
}

Outbound::Call::~Call() {
  peer.calls.erase(id);
  peer.lanes.at(raw(method.lane)).free.push_back(slot);
}

Outbound::Outbound(Transport& transport, LocalNode self, const Keyring& keyring, Duration timeout)
    : transport_(transport), self_(std::move(self)), keyring_(keyring), timeout_(timeout) {}

Outbound::~Outbound() = default;

Task<Result<std::string>> Outbound::call(MethodInfo method, NodeId to, std::string body,
                                         CallOptions options) {
  if (body.size() > max_body_size) {
    co_return fail(EMSGSIZE, "a {} request of {} bytes is too large", method.name, body.size());
  }
  const Duration timeout = options.timeout.value_or(timeout_);
  metrics::Meter& meter = meters_.of(method.id, method.name);
  const Instant began = meter.begin();
  const Instant deadline = began + timeout;
  const std::shared_ptr<Peer> peer = peer_of(to);
  SlotPool& lane = peer->lanes.at(raw(method.lane));
  if (lane.admitted < slots_per_lane) {
    ++lane.admitted;
  } else if (!co_await lane.waiting.wait_until(deadline)) {
    meter.end(began, ETIMEDOUT);
    co_return fail(ETIMEDOUT, R"({} has had no room for {} for {:g} s; see "weft status")",
                   name_of(to), method.name, in_seconds(timeout));
  }
  const Place place(lane);

  Call call(*peer, method, next_request_id_++, std::move(options));
  call.body = std::move(body);
  call.deadline = deadline;
  transmit(*peer, call);
  if (!peer->watched) spawn(watch(peer));

  while (!call.result && !call.overdue) co_await call.finished.wait();
  if (!call.result) call.result.emplace(gave_up(*peer, call, timeout));
  const Duration taken = meter.end(began, *call.result);
  if (observer_ || call.options.reports != nullptr) report(call, began, taken);
  co_return *std::move(call.result);
}

void Outbound::report(const Call& call, Instant began, Duration taken) const {
  const CallReport report{
      .method = call.method.id,
      .name = call.method.name,
      .server = call.peer.node,
      .job = call.options.requester.account(),
      .subject = call.options.subject,
      .cause = Reactor::current().cause(),
      .error = *call.result ? 0 : call.result->error().code,
      .began = began,
      .sent = call.started,
      .ended = began + taken,
      .queued = call.queued_us * 1us,
      .served = call.served_us * 1us,
      .target = call.target == 0 ? std::nullopt : std::optional(TargetId{call.target - 1})};
  if (call.options.reports != nullptr) {
    call.options.reports->push_back(report);
  } else {
    observer_(report);
  }
}

void Outbound::transmit(Peer& peer, Call& call) {
  if (call.result || call.overdue) return;
  if (peer.retired) {
    const bool exposed = call.options.exposed && call.channel != 0;
    call.finish(fail(exposed ? ECONNRESET : EREMCHG, "{} has gone", name_of(peer.node)));
    return;
  }
  call.resend_at = now() + call.backoff;
  if (peer.channel == 0) {
    greet(peer);
    return;
  }
  if (call.channel != 0 && call.channel != peer.channel) {
    if (call.options.exposed) {
      call.finish(fail(ECONNRESET, "{} restarted", name_of(peer.node)));
      return;
    }
    if (call.options.sent_twice != nullptr) *call.options.sent_twice = true;
  }
  call.channel = peer.channel;
  if (call.options.exposed) {
    peer.quarantine[call.id] = {.memory = call.options.exposed, .channel = peer.channel};
  }
  const FrameHeader header{.kind = FrameKind::request,
                           .priority = raw(call.options.requester.priority),
                           .method = call.method.id,
                           .slot = call.slot,
                           .sender = raw(self_.id),
                           .channel = peer.channel,
                           .session = raw(call.options.session),
                           .request_id = call.id,
                           .watermark = peer.calls.begin()->first,
                           .job = raw(call.options.requester.job)};
  send_frame(transport_, peer.address, {header, transport_.address(), call.body}, peer.secret);
}

void Outbound::greet(Peer& peer) {
  if (now() < peer.greet_at) return;
  peer.greet_at = now() + (2 * watch_interval);
  if (peer.address.empty()) return;
  if (peer.nonce == 0) peer.nonce = random_u64() | 1;

  pb::Hello hello;
  hello.set_oldest_protocol(protocol_version);
  hello.set_newest_protocol(protocol_version);
  hello.set_cluster(self_.cluster);
  hello.set_from_node(raw(self_.id));
  hello.set_to_node(raw(peer.node));
  hello.set_incarnation(self_.incarnation);
  hello.set_credential(keyring_.credential());
  hello.set_nonce(peer.nonce);
  hello.set_challenge(peer.challenge);
  const FrameHeader header{
      .kind = FrameKind::hello,
      .sender = raw(self_.id),
      .channel = self_.incarnation,
      .request_id = raw(peer.node),
      .watermark = peer.calls.empty() ? next_request_id_ : peer.calls.begin()->first};
  send_frame(transport_, peer.address, {header, transport_.address(), hello.SerializeAsString()},
             handshake_secret(peer.shared));
}

void Outbound::receive(const Frame& frame) {
  const FrameHeader& header = frame.header;
  // A welcome echoes whom we asked for, because a refusal may come from another node.
  const auto found =
      peers_.find(NodeId{header.kind == FrameKind::welcome ? header.request_id : header.sender});
  if (found == peers_.end()) return;
  Peer& peer = *found->second;

  if (header.kind == FrameKind::welcome) {
    welcomed(peer, frame);
  } else if (header.kind == FrameKind::reply) {
    answered(peer, frame);
  } else if (header.channel == peer.channel) {
    peer.channel = 0;
    greet(peer);
  }
}

// Nothing proves who sent a refusal. A stranger at a stale address is outlasted, and so is one
// server that has another key than the rest.
void Outbound::refused(Peer& peer, const Frame& frame) {
  const int code = frame.header.error;
  if (peer.channel != 0) return;
  peer.refusal = frame.body;
  if (code != EPROTONOSUPPORT && (code != EKEYREJECTED || ever_welcomed_)) return;
  for (const auto& [id, call] : peer.calls) {
    call->finish(fail(code, "{} refuses us: {}", name_of(peer.node), peer.refusal));
  }
}

void Outbound::welcomed(Peer& peer, const Frame& frame) {
  if (frame.header.channel != self_.incarnation) return;
  if (frame.header.error != 0) return refused(peer, frame);
  pb::Welcome welcome;
  if (!is_signed_by(frame, handshake_secret(peer.shared)) ||
      !welcome.ParseFromArray(frame.body.data(), static_cast<int>(frame.body.size())) ||
      welcome.nonce() != peer.nonce) {
    return;
  }
  if (welcome.channel() == 0) {
    if (std::exchange(peer.challenge, welcome.challenge()) == welcome.challenge()) return;
    peer.greet_at = {};
    return greet(peer);
  }
  peer.nonce = 0;
  if (welcome.channel() == peer.channel) return;

  // No reply will come for a request whose channel has gone, or which the server is done with.
  for (auto& [id, held] : peer.quarantine) {
    const bool over = held.channel != welcome.channel() || id < frame.header.watermark;
    if (over && !held.safe_at) held.safe_at = now() + drain_time;
  }
  ever_welcomed_ = true;
  peer.channel = welcome.channel();
  peer.secret = channel_secret(peer.shared, self_.id, peer.channel);
  peer.heard_at = now();
  peer.refusal.clear();
  for (const auto& [id, call] : peer.calls) transmit(peer, *call);
}

void Outbound::answered(Peer& peer, const Frame& frame) {
  const FrameHeader& header = frame.header;
  const bool current = peer.channel != 0 && header.channel == peer.channel;
  if (!is_signed_by(
          frame, current ? peer.secret : channel_secret(peer.shared, self_.id, header.channel))) {
    return;
  }
  peer.heard_at = now();
  peer.quarantine.erase(header.request_id);
  const auto found = peer.calls.find(header.request_id);
  // A reply from before a restart describes a process that has gone; the new one answers too.
  if (found == peer.calls.end() || found->second->channel != header.channel) return;
  Call& call = *found->second;
  if (call.result) return;
  call.target = header.target;
  call.queued_us = header.queued_us;
  call.served_us = header.served_us;
  if (header.error != 0) {
    call.finish(fail(Error{.code = header.error, .cause = std::string(frame.body)}));
  } else {
    call.finish(std::string(frame.body));
  }
}

Task<> Outbound::watch(std::shared_ptr<Peer> peer) {
  const auto draining = [](const auto& held) { return held.second.safe_at.has_value(); };
  peer->watched = true;
  while (!peer->calls.empty() || std::ranges::any_of(peer->quarantine, draining)) {
    co_await sleep_for(watch_interval);
    const Instant time = now();
    bool silent = false;
    for (const auto& [id, call] : peer->calls) {
      silent |= peer->address.empty() || time - std::max(call->started, peer->heard_at) >= silence;
      const bool unwanted = call->options.wanted && !call->options.wanted();
      if (unwanted && (!call->options.exposed || call->channel == 0)) {
        call->finish(fail(EREMCHG, "{} no longer has that role", name_of(peer->node)));
      } else if (unwanted || time >= call->deadline) {
        call->overdue = true;
        call->finished.wake_all();
      } else if (time >= call->resend_at || peer->channel == 0) {
        if (peer->channel != 0) call->backoff = std::min(2 * call->backoff, longest_resend);
        transmit(*peer, *call);
      }
    }
    if (silent && time - std::max(peer->heard_at, peer->greet_at) >= doubt_interval) greet(*peer);
    std::erase_if(peer->quarantine, [time](const auto& held) {
      return held.second.safe_at.value_or(Instant::max()) <= time;
    });
    if (silent && on_silence_ && time >= peer->complain_at) {
      peer->complain_at = time + first_resend;
      on_silence_(peer->node);
    }
  }
  peer->watched = false;
}

Failure Outbound::gave_up(Peer& peer, Call& call, Duration timeout) {
  // Later calls wait for a handshake, rather than expose more memory to a frozen process.
  if (call.options.exposed) peer.channel = 0;
  const std::string place = peer.address.empty() ? "no address" : transport_.describe(peer.address);
  if (!peer.refusal.empty()) {
    return fail(ETIMEDOUT, "{} ({}) refuses us: {}", name_of(peer.node), place, peer.refusal);
  }
  return fail(ETIMEDOUT, R"({} ({}) has not answered {} for {:g} s; see "weft status")",
              name_of(peer.node), place, call.method.name, in_seconds(timeout));
}

void Outbound::set_address(NodeId node, const Address& address) {
  Peer& peer = *peer_of(node);
  if (peer.address == address) return;
  peer.address = address;
  peer.retired = false;
  peer.channel = 0;
  peer.nonce = 0;
  peer.greet_at = {};
  if (!peer.calls.empty()) greet(peer);
}

void Outbound::meet_client(NodeId node, const Address& address, const Secret& shared) {
  Peer& peer = *peer_of(node);
  if (std::exchange(peer.shared, shared) != shared) peer.address.clear();
  set_address(node, address);
}

void Outbound::retire(NodeId node) {
  const std::shared_ptr<Peer> peer = peer_of(node);
  peer->retired = true;
  peer->address.clear();
  peer->channel = 0;
  for (auto& [id, held] : peer->quarantine) held.safe_at = now() + drain_time;
  for (const auto& [id, call] : peer->calls) transmit(*peer, *call);
  if (!peer->watched) spawn(watch(peer));
}

void Outbound::forget(NodeId node) {
  const auto found = peers_.find(node);
  if (found != peers_.end() && found->second.use_count() == 1) peers_.erase(found);
}

std::shared_ptr<Outbound::Peer> Outbound::peer_of(NodeId node) {
  std::shared_ptr<Peer>& peer = peers_[node];
  if (!peer) {
    peer = std::make_shared<Peer>();
    peer->node = node;
    peer->shared = keyring_.shared();
  }
  return peer;
}

}  // namespace weft
