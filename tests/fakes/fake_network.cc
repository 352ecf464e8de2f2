#include "tests/fakes/fake_network.h"

#include <algorithm>

#include "common/runtime/sync.h"

namespace weft {
namespace {

// How long a transfer with a peer that is not there takes to fail.
constexpr Duration unreachable_delay = 1s;

}  // namespace

void FakeNetwork::heal() {
  cuts_.clear();
  isolated_.clear();
}

Duration FakeNetwork::latency() {
  return timeline_.random().between(faults_.least_latency, faults_.most_latency);
}

FakeTransport* FakeNetwork::reach(const Address& from, const Address& to) const {
  if (isolated_.contains(from) || isolated_.contains(to)) return nullptr;
  if (!cuts_.empty() && cuts_.contains(std::minmax(from, to))) return nullptr;
  const auto found = attached_.find(to);
  return found == attached_.end() ? nullptr : found->second;
}

void FakeNetwork::carry(const Address& from, const Address& to, std::string message) {
  SeededRandom& random = timeline_.random();
  const bool lost = reach(from, to) == nullptr || random.chance(faults_.loss);
  // Sizes only: a protobuf map is serialized in an order that differs from run to run.
  timeline_.note(
      fmt::format("{} {} {} bytes to {}", from, lost ? "loses" : "sends", message.size(), to));
  if (lost) return;

  const auto bytes = std::make_shared<const std::string>(std::move(message));
  for (int copies = random.chance(faults_.duplication) ? 2 : 1; copies > 0; --copies) {
    Instant arrival = timeline_.now() + latency();
    if (random.chance(faults_.reordering)) {
      arrival += random.between(0ns, faults_.longest_hold);
    } else {
      Instant& last = last_arrival_[{from, to}];
      last = arrival = std::max(arrival, last);
    }
    timeline_.at(arrival, [this, from, to, bytes] {
      if (FakeTransport* receiver = reach(from, to)) receiver->arrivals_.push_back({*bytes, {}});
    });
  }
}

class FakeTransport::FakeRegion final : public Region {
 public:
  FakeRegion(FakeTransport& owner, std::span<char> memory, uint64_t key)
      : owner_(owner), memory_(memory), key_(key) {}
  ~FakeRegion() override { owner_.exposed_.erase(key_); }

  [[nodiscard]] RemoteBuffer remote(const char* place) const override {
    WEFT_ASSERT(holds({place, 0}));
    return {.address = static_cast<uint64_t>(place - memory_.data()), .key = key_};
  }
  [[nodiscard]] bool holds(std::span<const char> bytes) const {
    return bytes.data() >= memory_.data() &&
           bytes.data() + bytes.size() <= memory_.data() + memory_.size();
  }

 private:
  FakeTransport& owner_;
  std::span<char> memory_;
  uint64_t key_;
};

// It carries its own copy of the bytes, so a push still lands after its sender has died.
struct FakeTransport::Transfer {
  bool push = false;
  RemoteBuffer remote;
  std::string bytes;
  Status status;
  WaitQueue ended;

  static void end(Timeline& timeline, Duration delay, const std::shared_ptr<Transfer>& transfer,
                  Status status) {
    transfer->status = std::move(status);
    timeline.at(timeline.now() + delay, [transfer] { transfer->ended.wake_all(); });
  }
};

FakeTransport::FakeTransport(FakeNetwork& network, Address address)
    : network_(network), address_(std::move(address)) {
  const bool address_was_free = network_.attached_.emplace(address_, this).second;
  WEFT_ASSERT(address_was_free);
}

FakeTransport::~FakeTransport() { detach(); }

void FakeTransport::detach() {
  if (!std::exchange(attached_, false)) return;
  network_.attached_.erase(address_);
  for (const Arrival& arrival : std::exchange(arrivals_, {})) {
    if (!arrival.transfer) continue;
    Transfer::end(network_.timeline_, network_.latency(), arrival.transfer,
                  fail(ECONNRESET, "{} died during a transfer", address_));
  }
}

void FakeTransport::send(const Address& to, std::span<const std::string_view> parts) {
  std::string message;
  for (const std::string_view part : parts) message += part;
  WEFT_ASSERT(message.size() <= max_message_size);
  if (!attached_) return;
  // A copy, since a filter may replace itself.
  if (const auto filter = network_.filter_; filter && !filter(address_, to, message)) return;
  network_.carry(address_, to, std::move(message));
}

Result<std::unique_ptr<Region>> FakeTransport::register_memory(std::span<char> memory,
                                                               Access access) {
  const uint64_t key = network_.next_key_++;
  if (access == Access::remote) exposed_[key] = memory;
  return std::make_unique<FakeRegion>(*this, memory, key);
}

Task<Status> FakeTransport::pull(Address peer, RemoteBuffer from, std::span<char> into,
                                 const Region& region) {
  WEFT_ASSERT(static_cast<const FakeRegion&>(region).holds(into));
  const auto transfer = std::make_shared<Transfer>();
  transfer->remote = from;
  transfer->bytes.resize(into.size());
  WEFT_CO_TRY(co_await run(std::move(peer), transfer));
  transfer->bytes.copy(into.data(), into.size());
  co_return {};
}

Task<Status> FakeTransport::push(Address peer, std::span<const char> from, const Region& region,
                                 RemoteBuffer to) {
  WEFT_ASSERT(static_cast<const FakeRegion&>(region).holds(from));
  auto transfer = std::make_shared<Transfer>();
  transfer->push = true;
  transfer->remote = to;
  transfer->bytes.assign(from.data(), from.size());
  return run(std::move(peer), std::move(transfer));
}

Task<Status> FakeTransport::run(Address peer, std::shared_ptr<Transfer> transfer) {
  if (attached_) {
    Timeline& timeline = network_.timeline_;
    const bool broken = timeline.random().chance(network_.faults_.transfer_failure);
    timeline.at(timeline.now() + network_.latency(),
                [&network = network_, from = address_, peer, transfer, broken] {
                  FakeTransport* target = network.reach(from, peer);
                  if (target != nullptr && !broken) {
                    target->arrivals_.push_back({{}, transfer});
                    return;
                  }
                  Transfer::end(network.timeline_, broken ? 0ns : unreachable_delay, transfer,
                                fail(ECONNRESET, "a transfer with {} failed", peer));
                });
  }
  co_await transfer->ended.wait();
  co_return transfer->status;
}

Status FakeTransport::serve(Transfer& transfer) {
  const auto found = exposed_.find(transfer.remote.key);
  if (found == exposed_.end() || transfer.remote.address > found->second.size() ||
      transfer.bytes.size() > found->second.size() - transfer.remote.address) {
    return fail(ECONNRESET, "{} has no such registered memory", address_);
  }
  char* place = found->second.data() + transfer.remote.address;
  if (transfer.push) {
    transfer.bytes.copy(place, transfer.bytes.size());
  } else {
    transfer.bytes.assign(place, transfer.bytes.size());
  }
  network_.timeline_.note(fmt::format("{} bytes are {} {}", transfer.bytes.size(),
                                      transfer.push ? "pushed to" : "pulled from", address_));
  return {};
}

void FakeTransport::poll() {
  while (!arrivals_.empty()) {
    const Arrival arrival = std::move(arrivals_.front());
    arrivals_.pop_front();
    if (arrival.transfer) {
      Status served = serve(*arrival.transfer);
      Transfer::end(network_.timeline_, network_.latency(), arrival.transfer, std::move(served));
    } else if (receiver_) {
      receiver_(arrival.message);
    }
  }
}

}  // namespace weft
