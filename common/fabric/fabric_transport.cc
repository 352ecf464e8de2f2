#include "common/fabric/fabric_transport.h"

#include <algorithm>
#include <array>

#include <rdma/fi_errno.h>
#include <rdma/fi_rma.h>

#include "common/fabric/fabric_peers.h"
#include "common/runtime/log.h"

namespace weft {
namespace {

// When all are full the provider holds further messages back, and loses none.
constexpr size_t receive_slots = 32;
constexpr size_t completions_per_poll = 64;

// A frozen peer keeps its posted sends, so each may hold only a few of the slots.
constexpr size_t send_slots = 1024;
constexpr size_t max_posted_sends = 8;

// A peer's share is a full message for most slots of a channel.
constexpr size_t max_queued_per_peer = 16 * mib;
constexpr size_t max_queued = 256 * mib;

// An operation that is kept for reuse keeps no more memory than this.
constexpr size_t kept_capacity = 8 * kib;

using Kind = Operation::Kind;

class FabricTransport final : public Transport, public GpuRegistrar, Poller {
 public:
  FabricTransport(EventLoop& loop, std::unique_ptr<FabricEndpoint> endpoint, int family,
                  size_t max_peers)
      : loop_(loop),
        family_(family),
        endpoint_(std::move(endpoint)),
        slots_(*endpoint_, receive_slots + send_slots),
        peers_(*endpoint_, max_peers) {}
  // While the slots and operations that the endpoint points at are still there.
  ~FabricTransport() override { close(); }

  Status start();

  [[nodiscard]] const Address& address() const override { return endpoint_->address(); }
  [[nodiscard]] std::string provider() const override { return std::string(endpoint_->provider()); }
  [[nodiscard]] Result<Address> resolve(std::string_view name) const override;
  [[nodiscard]] std::string describe(const Address& address) const override;
  [[nodiscard]] bool is_near(const Address& local, const Address& peer) const override;

  void set_receiver(Receiver receiver) override { receiver_ = std::move(receiver); }
  void send(const Address& to, std::span<const std::string_view> parts) override;
  Result<std::unique_ptr<Region>> register_memory(std::span<char> memory, Access access) override;
  Result<GpuRegion> register_gpu_memory(const GpuRange& range) override {
    return endpoint_->register_gpu_memory(range);
  }

  Task<Status> pull(Address peer, RemoteBuffer from, std::span<char> into,
                    const Region& region) override {
    return transfer(Kind::pull, std::move(peer), {into.data(), into.size()}, &region, from);
  }
  Task<Status> push(Address peer, std::span<const char> from, const Region& region,
                    RemoteBuffer to) override {
    const iovec local{const_cast<char*>(from.data()), from.size()};
    return transfer(Kind::push, std::move(peer), local, &region, to);
  }

  [[nodiscard]] bool may_lose_pushes() const override { return true; }
  void close() override {
    if (endpoint_->handle() == nullptr) return;
    loop_.remove(*this);
    endpoint_->close();
  }

 private:
  bool poll() override;
  void flush() override;
  Duration may_sleep() override;

  Task<Status> transfer(Kind kind, Address to, iovec local, const Region* region,
                        RemoteBuffer remote);
  Operation& enqueue(FabricPeer& peer, Kind kind);
  Operation& dequeue(FabricPeer& peer);
  void post_queue(FabricPeer& peer);
  ssize_t post(Operation& operation);
  ssize_t post_send(Operation& operation);
  void post_receives();
  void back_off(FabricPeer& peer);
  void take_error();
  void complete(void* context, size_t size, int error);
  void finish(Operation& operation, int error);

  [[nodiscard]] bool is_in_a_crowd(const FabricPeer& peer) const {
    return !peer.reached && backlog_.size() > Backoff::crowd;
  }
  [[nodiscard]] Instant time() const { return loop_.reactor().clock().now(); }

  EventLoop& loop_;
  int family_;
  std::unique_ptr<FabricEndpoint> endpoint_;
  MessageSlots slots_;
  FabricPeers peers_;
  Receiver receiver_ = [](std::string_view /*messages*/) {};

  std::deque<Operation> operations_;  // They never move.
  std::vector<Operation*> spare_;
  std::vector<Operation*> unposted_receives_;
  std::vector<FabricPeer*> backlog_;
  size_t queued_bytes_ = 0;

  // The queue was last found empty, and nothing was posted since. A post can complete operations,
  // or deliver a message that the provider had read ahead, and no descriptor shows that.
  bool drained_ = false;
};

Status FabricTransport::start() {
  for (size_t i = 0; i < receive_slots; ++i) {
    Operation& receive = operations_.emplace_back();
    WEFT_ASSIGN(receive.slot, slots_.take());
    unposted_receives_.push_back(&receive);
  }
  // Memory for sending must be there from the start; more is welcome, but not needed.
  WEFT_ASSIGN(const auto first_send_slot, slots_.take());
  slots_.give_back(first_send_slot);
  post_receives();
  return loop_.add(*this, endpoint_->wait_descriptors());
}

Result<Address> FabricTransport::resolve(std::string_view name) const {
  WEFT_ASSIGN(const SocketAddress address, SocketAddress::resolve(name, family_));
  return Address(address.bytes());
}

std::string FabricTransport::describe(const Address& address) const {
  const auto parsed = SocketAddress::from_bytes(address);
  return parsed ? parsed->text() : parsed.error().cause;
}

bool FabricTransport::is_near(const Address& local, const Address& peer) const {
  const auto ours = SocketAddress::from_bytes(local);
  const auto theirs = SocketAddress::from_bytes(peer);
  return ours && theirs && ours->is_near(*theirs);
}

Result<std::unique_ptr<Region>> FabricTransport::register_memory(std::span<char> memory,
                                                                 Access access) {
  const uint64_t remote = access == Access::remote ? FI_REMOTE_READ | FI_REMOTE_WRITE : 0;
  const uint64_t rights =
      access == Access::remote_read ? FI_REMOTE_READ : FI_READ | FI_WRITE | remote;
  WEFT_ASSIGN(auto region, endpoint_->register_memory(memory, rights));
  return std::unique_ptr<Region>(std::move(region));
}

void FabricTransport::send(const Address& to, std::span<const std::string_view> parts) {
  size_t size = 0;
  for (const std::string_view part : parts) size += part.size();
  WEFT_ASSERT(size <= max_message_size);
  const Result<FabricPeer*> found = peers_.find_or_add(to);
  if (!found) {
    log::warning("dropped a message: {}", found.error().cause);
    return;
  }
  FabricPeer& peer = **found;
  if (peer.queued_bytes + size > max_queued_per_peer ||
      (queued_bytes_ + size > max_queued && peer.queued_bytes > 0)) {
    log::warning("dropped a message: the queue for {} is full", describe(to));
    return;
  }

  Operation* batch = peer.queue.empty() ? nullptr : peer.queue.back();
  if (batch == nullptr || batch->kind != Kind::send ||
      batch->messages.size() + size > max_message_size) {
    batch = &enqueue(peer, Kind::send);
  }
  for (const std::string_view part : parts) batch->messages += part;
  peer.queued_bytes += size;
  queued_bytes_ += size;
}

Task<Status> FabricTransport::transfer(Kind kind, Address to, iovec local, const Region* region,
                                       RemoteBuffer remote) {
  if (local.iov_len == 0) co_return {};
  WEFT_CO_ASSIGN(FabricPeer* const peer, peers_.find_or_add(to));
  Operation& operation = enqueue(*peer, kind);
  operation.local = local;
  operation.descriptor = static_cast<const FabricRegion*>(region)->descriptor();
  operation.remote = remote;
  TransferWait wait(operation);
  co_await wait.ended.wait();
  co_return std::move(wait.status);
}

Operation& FabricTransport::enqueue(FabricPeer& peer, Kind kind) {
  if (spare_.empty()) spare_.push_back(&operations_.emplace_back());
  Operation& operation = *spare_.back();
  spare_.pop_back();
  operation.kind = kind;
  operation.peer = &peer;
  operation.expires = time() + Backoff::queue_life;
  ++peer.operations;
  peer.queue.push_back(&operation);
  if (!std::exchange(peer.backlogged, true)) backlog_.push_back(&peer);
  return operation;
}

Operation& FabricTransport::dequeue(FabricPeer& peer) {
  Operation& operation = *peer.queue.front();
  peer.queue.pop_front();
  peer.queued_bytes -= operation.messages.size();
  queued_bytes_ -= operation.messages.size();
  return operation;
}

void FabricTransport::flush() {
  if (backlog_.empty()) return;
  std::erase_if(backlog_, [this, moment = time()](FabricPeer* peer) {
    if (peer->backoff.is_due(moment, is_in_a_crowd(*peer))) post_queue(*peer);
    peer->backlogged = !peer->queue.empty();
    return !peer->backlogged;
  });
}

void FabricTransport::post_queue(FabricPeer& peer) {
  while (!peer.queue.empty()) {
    const ssize_t code = post(*peer.queue.front());
    if (code == -FI_EAGAIN) {
      back_off(peer);
      return;
    }
    Operation& operation = dequeue(peer);
    if (code == 0) {
      operation.posted = true;
      peer.reached = true;
      peer.backoff.start_afresh();
    } else {
      finish(operation, static_cast<int>(-code));
    }
  }
}

ssize_t FabricTransport::post(Operation& operation) {
  const bool listed = operation.peer->index != FI_ADDR_NOTAVAIL;
  if (!listed && !peers_.reconnect(*operation.peer)) return -FI_EAGAIN;
  if (operation.kind == Kind::send) return post_send(operation);
  if (operation.wait == nullptr) return -FI_ECANCELED;  // Its memory may have gone too.

  const fi_rma_iov remote{.addr = operation.remote.address,
                          .len = operation.local.iov_len,
                          .key = operation.remote.key};
  const fi_msg_rma request{.msg_iov = &operation.local,
                           .desc = &operation.descriptor,
                           .iov_count = 1,
                           .addr = operation.peer->index,
                           .rma_iov = &remote,
                           .rma_iov_count = 1,
                           .context = &operation};
  drained_ = false;
  if (operation.kind == Kind::pull) return fi_readmsg(endpoint_->handle(), &request, FI_COMPLETION);
  return fi_writemsg(endpoint_->handle(), &request, endpoint_->write_flags());
}

ssize_t FabricTransport::post_send(Operation& operation) {
  FabricPeer& peer = *operation.peer;
  if (peer.posted_sends == max_posted_sends) return -FI_EAGAIN;
  const auto slot = slots_.take();
  if (!slot) return -FI_EAGAIN;

  const size_t size = operation.messages.copy(slot->data, max_message_size);
  drained_ = false;
  const ssize_t code =
      fi_send(endpoint_->handle(), slot->data, size, slot->descriptor, peer.index, &operation);
  if (code == 0) {
    operation.slot = *slot;
    ++peer.posted_sends;
  } else {
    slots_.give_back(*slot);
  }
  return code;
}

void FabricTransport::post_receives() {
  while (!unposted_receives_.empty()) {
    Operation& receive = *unposted_receives_.back();
    drained_ = false;
    const ssize_t code = fi_recv(endpoint_->handle(), receive.slot.data, max_message_size,
                                 receive.slot.descriptor, FI_ADDR_UNSPEC, &receive);
    if (code != 0) {
      if (code == -FI_EAGAIN) return;
      log::error("{}", fabric_failure(code, "cannot post a receive").error().cause);
      return;
    }
    receive.posted = true;
    unposted_receives_.pop_back();
  }
}

void FabricTransport::back_off(FabricPeer& peer) {
  const Instant moment = time();
  peer.backoff.note_refusal(moment, is_in_a_crowd(peer));
  if (!peer.backoff.is_spent(moment, is_in_a_crowd(peer))) return;
  while (!peer.queue.empty() && peer.queue.front()->expires <= moment) {
    finish(dequeue(peer), FI_EHOSTUNREACH);
  }
  // Whatever comes next starts afresh: by then the peer may be back.
  if (peer.queue.empty()) peer.backoff.start_afresh();
}

bool FabricTransport::poll() {
  post_receives();
  std::array<fi_cq_msg_entry, completions_per_poll> entries;  // NOLINT(*-member-init)
  const ssize_t count = fi_cq_read(endpoint_->completions(), entries.data(), entries.size());
  drained_ = count <= 0 && count != -FI_EAVAIL;
  if (count == -FI_EAVAIL) {
    take_error();
  } else if (count > 0) {
    for (const auto& entry : std::span(entries).first(count)) {
      complete(entry.op_context, entry.len, 0);
    }
  } else if (count != -FI_EAGAIN && count != 0) {
    log::error("{}", fabric_failure(count, "cannot read completions").error().cause);
  }
  return !drained_;
}

void FabricTransport::take_error() {
  fi_cq_err_entry entry{};
  if (fi_cq_readerr(endpoint_->completions(), &entry, 0) != 1) return;
  complete(entry.op_context, 0, entry.err == 0 ? FI_EIO : std::abs(entry.err));
}

void FabricTransport::complete(void* context, size_t size, int error) {
  // A provider also reports failures of operations of its own, with no context.
  auto* operation = static_cast<Operation*>(context);
  if (operation == nullptr || !std::exchange(operation->posted, false)) return;

  if (operation->kind == Kind::receive) {
    if (error == 0) receiver_({operation->slot.data, size});
    if (error == FI_ETRUNC) log::warning("dropped a malformed message: it is over 64 KiB");
    unposted_receives_.push_back(operation);
    return;
  }
  if (operation->kind == Kind::send) {
    slots_.give_back(operation->slot);
    --operation->peer->posted_sends;
  }
  FabricPeer& peer = *operation->peer;
  peer.backoff.start_afresh();
  finish(*operation, error);

  // A cancellation only follows from an earlier failure, or from the peer's own disconnection.
  if (error != 0 && error != FI_ECANCELED && endpoint_->traits().keeps_broken_connections) {
    log::warning("reconnecting to {}", fabric_failure(error, describe(peer.address)).error().cause);
    if (const Status done = peers_.reconnect(peer); !done) log::error("{}", done.error().cause);
  }
}

// A message that fails is simply lost: its caller resends it, and names the peer at the deadline.
void FabricTransport::finish(Operation& operation, int error) {
  if (TransferWait* wait = std::exchange(operation.wait, nullptr)) {
    if (error != 0) {
      const char* verb = operation.kind == Kind::pull ? "pull from" : "push to";
      const std::string what = fmt::format("cannot {} {}", verb, describe(operation.peer->address));
      wait->status = fail(ECONNRESET, "{}", fabric_failure(error, what).error().cause);
    }
    wait->operation = nullptr;
    wait->ended.wake_all();
  }
  --operation.peer->operations;
  operation.messages.clear();
  if (operation.messages.capacity() > kept_capacity) operation.messages.shrink_to_fit();
  spare_.push_back(&operation);
}

Duration FabricTransport::may_sleep() {
  if (!drained_) return 0ns;
  Duration limit = unposted_receives_.empty() ? Duration::max() : Backoff::shortest;
  if (!backlog_.empty()) {
    const auto retry_at = [](const FabricPeer* peer) { return peer->backoff.retry_at(); };
    limit = std::min(limit, retry_at(std::ranges::min(backlog_, {}, retry_at)) - time());
  }
  return limit <= 0ns ? 0ns : std::min(limit, endpoint_->may_sleep());
}

Result<SocketAddress> local_address(const FabricOptions& options) {
  if (options.listen.empty()) {
    WEFT_ASSIGN(const SocketAddress peer, SocketAddress::resolve(options.toward));
    return peer.local_end();
  }
  WEFT_ASSIGN(const SocketAddress local, SocketAddress::resolve(options.listen));
  if (local.is_wildcard()) {
    return fail(EINVAL, "cannot listen on {}: peers are told this address, so name one they reach",
                options.listen);
  }
  return local;
}

}  // namespace

Result<std::unique_ptr<Transport>> open_fabric(EventLoop& loop, const FabricOptions& options) {
  WEFT_ASSIGN(const SocketAddress local, local_address(options));
  WEFT_ASSIGN(Provider provider, find_provider(options.provider, local));
  if (provider.traits.rdma && options.endpoints > 1)
    WEFT_TRY(check_locked_memory(options.endpoints));

  if (options.gpu_memory) ask_for_hmem(provider, local);
  WEFT_ASSIGN(auto endpoint,
              FabricEndpoint::open(std::move(provider), local, loop.reactor().clock()));
  auto transport = std::make_unique<FabricTransport>(loop, std::move(endpoint), local.family(),
                                                     options.max_peers);
  WEFT_TRY(transport->start());
  return std::unique_ptr<Transport>(std::move(transport));
}

}  // namespace weft
