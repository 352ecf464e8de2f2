#include "common/rpc/inbound.h"

#include <algorithm>
#include <vector>

#include "common/proto/trust.pb.h"
#include "common/rpc/reply_time.h"
#include "common/runtime/log.h"

namespace weft {
namespace {

constexpr size_t max_channels = 65536;
constexpr size_t max_cause_size = 2048;
constexpr Duration idle_channel_life = 10min;

// An answer goes to whatever address its frame names, and so takes a place in the transport.
constexpr size_t answers_to_strangers_per_second = 500;

// A caller that gives up reuses the slot while we may still be running its request.
constexpr size_t max_running = size_t{2} * slots_per_channel;

Status check_rights(const Rights& rights, const MethodInfo& method) {
  if (rights.level >= method.needs) return check_unexpired(rights);
  return fail(EACCES, "{} takes {}, and this is only {}", method.name, name_of(method.needs),
              name_of(rights.level));
}

}  // namespace

struct Inbound::Channel {
  struct Slot {
    uint64_t request_id = 0;
    bool running = false;
    std::optional<Result<std::string>> reply;
  };

  uint64_t id = 0;
  NodeId callee{};
  uint64_t peer_incarnation = 0;
  Address address;
  KeyHolderRef key;
  Secret secret{};
  uint64_t watermark = 0;
  size_t running = 0;
  Instant heard_at;
  std::map<uint16_t, Slot> slots;
};

Inbound::Inbound(Transport& transport, LocalNode self, const Keyring& keyring, Outbound& outbound)
    : transport_(transport), self_(std::move(self)), keyring_(keyring), outbound_(outbound) {}

Inbound::~Inbound() = default;

void Inbound::serve(MethodInfo method, Handler handler) {
  WEFT_ASSERT(!services_.contains(method.id));
  services_.emplace(method.id, Service{.method = method,
                                       .handler = std::move(handler),
                                       .meter = &meters_.of(method.id, method.name)});
}

void Inbound::answer_as(NodeId alias, std::function<Task<>()> may_reply) {
  alias_ = alias;
  may_reply_ = std::move(may_reply);
}

void Inbound::receive(const Frame& frame) {
  if (!open_) return;
  if (frame.header.kind == FrameKind::hello) {
    greet(frame);
  } else {
    request(frame);
  }
}

void Inbound::greet(const Frame& frame) {
  const Address address(frame.address);
  FrameHeader header{.kind = FrameKind::welcome,
                     .channel = frame.header.channel,
                     .request_id = frame.header.request_id};
  pb::Hello hello;
  if (!hello.ParseFromArray(frame.body.data(), static_cast<int>(frame.body.size()))) hello.Clear();
  const Result<KeyHolderRef> key = identify(frame, hello);
  if (!key) {
    ++refused_;
    if (!may_answer_stranger()) return;
    log::warning("refused a peer at {}: {}", transport_.describe(address), key.error().cause);
    return answer(address, self_.id, header, fail(key.error()), no_secret);
  }

  pb::Welcome welcome;
  welcome.set_protocol(protocol_version);
  welcome.set_incarnation(self_.incarnation);
  welcome.set_nonce(hello.nonce());
  if (const Channel* channel = admit(frame, hello, *key)) {
    welcome.set_channel(channel->id);
    // Tells the caller that nothing below this id is running or ever will.
    if (channel->running == 0) header.watermark = channel->watermark;
  } else {
    welcome.set_challenge(challenge_for(hello));
  }
  answer(address, NodeId{hello.to_node()}, header, welcome.SerializeAsString(),
         handshake_secret((*key)->shared));
}

Result<KeyHolderRef> Inbound::identify(const Frame& frame, const pb::Hello& hello) {
  if (hello.newest_protocol() == 0 || hello.from_node() != frame.header.sender) {
    return fail(EBADMSG, "the handshake is malformed");
  }
  if (hello.oldest_protocol() > protocol_version || hello.newest_protocol() < protocol_version) {
    return fail(EPROTONOSUPPORT, "{} speaks protocol version {}, and its peer {} to {}",
                name_of(self_.id), protocol_version, hello.oldest_protocol(),
                hello.newest_protocol());
  }
  const NodeId callee{hello.to_node()};
  if (hello.cluster() != self_.cluster || (callee != self_.id && callee != alias_)) {
    return fail(ECONNREFUSED, "that address is {} of cluster {}", name_of(self_.id), self_.cluster);
  }
  WEFT_ASSIGN(KeyHolderRef key, keyring_.recognise(hello.credential()));
  if (!is_signed_by(frame, handshake_secret(key->shared))) {
    return fail(EKEYREJECTED, "the key is not this cluster's");
  }
  const NodeId node{hello.from_node()};
  if (role_of(node) != Role::client && key->rights.level != Needs::server_key) {
    return fail(EKEYREJECTED, "{} needs the server key, and has {}", name_of(node),
                name_of(key->rights.level));
  }

  drop_idle_channels();
  for (const NodeId ours : {alias_, self_.id}) {
    const auto known = channels_.find({node, ours});
    if (known == channels_.end()) continue;
    const Channel& channel = *known->second;
    const bool same_process = channel.peer_incarnation == hello.incarnation();
    if (channel.key->rights.level > key->rights.level ||
        channel.key->rights.serial != key->rights.serial ||
        (same_process && channel.key->shared != key->shared)) {
      return fail(EKEYREJECTED, "{} is the id of a peer with another key", name_of(node));
    }
  }
  if (channels_.size() >= max_channels && !channels_.contains({node, callee})) {
    return fail(EUSERS, "{} already has {} peers", name_of(self_.id), max_channels);
  }
  return key;
}

// A repeated hello keeps the channel, and with it the memory of what has already run. Any other
// must show that it is fresh, or a replayed one could end a channel that is in use.
const Inbound::Channel* Inbound::admit(const Frame& frame, const pb::Hello& hello,
                                       const KeyHolderRef& key) {
  const NodeId node{hello.from_node()};
  const NodeId callee{hello.to_node()};
  const auto known = channels_.find({node, callee});
  if (known == channels_.end() || known->second->peer_incarnation != hello.incarnation()) {
    if (hello.challenge() != challenge_for(hello)) return nullptr;
    const uint64_t id = random_u64() | 1;
    channels_[{node, callee}] =
        std::make_shared<Channel>(Channel{.id = id,
                                          .callee = callee,
                                          .peer_incarnation = hello.incarnation(),
                                          .address = Address(frame.address),
                                          .key = key,
                                          .secret = channel_secret(key->shared, node, id)});
  }
  Channel& channel = *channels_.at({node, callee});
  channel.heard_at = now();
  channel.watermark = std::max(channel.watermark, frame.header.watermark);
  if (role_of(node) == Role::client) outbound_.meet_client(node, channel.address, key->shared);
  return &channel;
}

// It takes no memory, and differs once this process, or the channel that it would replace, does.
// It need not be secret, since only the key's holder can sign a hello that has it.
uint64_t Inbound::challenge_for(const pb::Hello& hello) const {
  const auto known = channels_.find({NodeId{hello.from_node()}, NodeId{hello.to_node()}});
  const std::array terms{self_.incarnation, channels_dropped_,
                         known == channels_.end() ? 0 : known->second->id};
  return std::bit_cast<std::array<uint64_t, 2>>(tag_of(no_secret, bytes_of(terms)))[0] | 1;
}

bool Inbound::may_answer_stranger() {
  if (now() - strangers_since_ >= 1s) {
    strangers_since_ = now();
    strangers_answered_ = 0;
  }
  return ++strangers_answered_ <= answers_to_strangers_per_second;
}

std::shared_ptr<Inbound::Channel>* Inbound::find_channel(const FrameHeader& header) {
  for (const NodeId callee : {alias_, self_.id}) {
    const auto found = channels_.find({NodeId{header.sender}, callee});
    if (found != channels_.end() && found->second->id == header.channel) return &found->second;
  }
  return nullptr;
}

void Inbound::request(const Frame& frame) {
  const FrameHeader& header = frame.header;
  const std::shared_ptr<Channel>* found = find_channel(header);
  if (found == nullptr) {
    if (!may_answer_stranger()) return;
    // The request does not say which of our ids it is for. The caller heeds the one that fits.
    const FrameHeader none{.kind = FrameKind::no_channel, .channel = header.channel};
    answer(Address(frame.address), self_.id, none, "", no_secret);
    if (alias_ != self_.id) answer(Address(frame.address), alias_, none, "", no_secret);
    return;
  }
  Channel& channel = **found;
  if (!is_signed_by(frame, channel.secret)) {
    ++refused_;
    log::warning("dropped a request that {} did not sign", name_of(NodeId{header.sender}));
    return;
  }
  channel.heard_at = now();
  channel.watermark = std::max(channel.watermark, header.watermark);
  if (header.request_id < channel.watermark || channel.running >= max_running) return;
  if (header.slot >= slots_per_channel) {
    log::warning("dropped a malformed message from {}: there is no slot {}",
                 name_of(NodeId{header.sender}), header.slot);
    return;
  }

  Channel::Slot& slot = channel.slots[header.slot];
  if (header.request_id < slot.request_id) return;
  if (header.request_id == slot.request_id) {
    if (slot.reply) answer(channel.address, channel.callee, header, *slot.reply, channel.secret);
    if (slot.running || slot.reply) return;
  }
  slot = {.request_id = header.request_id, .running = true, .reply = std::nullopt};
  spawn(run(*found, frame));
}

Task<> Inbound::run(std::shared_ptr<Channel> channel, Frame frame) {
  FrameHeader& header = frame.header;
  Result<std::string> result;
  bool replay = false;
  if (const auto found = services_.find(header.method); found == services_.end()) {
    result = fail(ENOSYS, "{} has no method {}", name_of(self_.id), header.method);
  } else if (Status allowed = check_rights(channel->key->rights, found->second.method); !allowed) {
    ++refused_;
    result = fail(std::move(allowed).error());
  } else {
    Service& service = found->second;
    const Instant began = service.meter->begin();
    replay = service.method.repeat == Repeat::replay;
    ServerTime time;
    Caller caller{.node = NodeId{header.sender},
                  .address = channel->address,
                  .session = SessionId{header.session},
                  .request_id = header.request_id,
                  .slot = header.slot,
                  .key = channel->key.get(),
                  .requester = {.job = JobId{header.job}, .priority = Priority{header.priority}},
                  .time = &time};
    ++channel->running;
    result = co_await service.handler(std::move(caller), frame.body);
    if (channel->callee != self_.id) co_await may_reply_();
    --channel->running;
    write_time(time, service.meter->end(began, result), header);
    if (result && result->size() > max_body_size) {
      result = fail(EMSGSIZE, "a {} reply of {} bytes is too large", service.method.name,
                    result->size());
    }
  }
  answer(channel->address, channel->callee, header, result, channel->secret);
  if (Channel::Slot& slot = channel->slots[header.slot]; slot.request_id == header.request_id) {
    slot.running = false;
    if (replay) slot.reply = std::move(result);
  }
}

void Inbound::answer(const Address& to, NodeId as, FrameHeader header,
                     const Result<std::string>& result, const Secret& secret) {
  if (!open_) return;
  if (header.kind == FrameKind::request) header.kind = FrameKind::reply;
  header.sender = raw(as);
  header.error = result ? 0 : static_cast<uint16_t>(result.error().code);
  const std::string_view body =
      result ? *result : std::string_view(result.error().cause).substr(0, max_cause_size);
  send_frame(transport_, to, {.header = header, .address = {}, .body = body}, secret);
}

void Inbound::drop_idle_channels() {
  if (now() < next_sweep_) return;
  next_sweep_ = now() + 1min;
  channels_dropped_ += std::erase_if(channels_, [this](const auto& item) {
    const auto& [ends, channel] = item;
    const NodeId node = ends.first;
    const bool idle = channel->running == 0 && now() - channel->heard_at > idle_channel_life;
    // A client that uses our other id must stay within reach of our calls.
    const bool last = !channels_.contains({node, ends.second == alias_ ? self_.id : alias_}) ||
                      alias_ == self_.id;
    if (idle && last && role_of(node) == Role::client) outbound_.forget(node);
    return idle;
  });
}

}  // namespace weft
