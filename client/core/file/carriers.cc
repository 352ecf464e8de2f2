#include "client/core/file/carriers.h"

#include "common/layout/checksum.h"
#include "common/metrics/incidents.h"
#include "common/proto/storage_methods.h"
#include "common/runtime/reactor_thread.h"

namespace weft::client {
namespace {

// Below this, waking another thread and being woken costs more than the work.
constexpr size_t least_worth_handing = 128 * kib;

// A push has ended for the server once its bytes are on their way. If the connection then breaks
// they are lost, but the reply comes over the next one. So the end of a read's buffer is marked, to
// tell bytes that never came from bytes that are wrong.
constexpr std::string_view unfilled = "\xa7\x1c not filled \xf3\x5e";

}  // namespace

// One reactor's share of the work, on that reactor's endpoint.
class Carriers::Carrier : weft::Pinned {
 public:
  enum class Buffers : uint8_t { own, borrowed };

  Carrier(ClusterView& cluster, Buffers buffers) : cluster_(cluster), buffers_(buffers) {}

  static Task<Carrier*> open_on(Sibling reactor) {
    co_return reactor.thread->keep(std::make_unique<Carrier>(*reactor.view, Buffers::borrowed));
  }

  Task<Result<pb::WriteReply>> write(Transfer transfer);
  Task<Result<std::string>> read(Transfer transfer);
  Task<MethodCounts> calls_made() { co_return cluster_.endpoint().calls_made(); }

 private:
  Status describe(const Buffer& buffer, pb::RemoteBuffer& remote);

  ClusterView& cluster_;
  Buffers buffers_;
  std::map<const char*, std::unique_ptr<Region>> regions_;  // For borrowed buffers, by slab.
};

Status Carriers::Carrier::describe(const Buffer& buffer, pb::RemoteBuffer& remote) {
  const Region* region = &buffer.region();
  if (buffers_ == Buffers::borrowed) {
    std::unique_ptr<Region>& ours = regions_[buffer.slab().data()];
    if (!ours) {
      auto registered =
          cluster_.endpoint().transport().register_memory(buffer.slab(), Access::remote);
      if (!registered) return fail(ENOBUFS, "{}", registered.error().message());
      ours = *std::move(registered);
    }
    region = ours.get();
  }
  const RemoteBuffer place = region->remote(buffer.data());
  remote.set_address(place.address);
  remote.set_key(place.key);
  return {};
}

Task<Result<pb::WriteReply>> Carriers::Carrier::write(Transfer transfer) {
  const Piece& piece = transfer.piece;
  pb::WriteRequest request;
  *request.mutable_data() = std::move(transfer.data);
  request.set_serial(transfer.serial);
  request.set_offset(piece.offset);
  request.set_length(piece.length);
  auto& sums = *request.mutable_checksums();
  size_t size = 0;
  const auto add_checksums = [&](const Piece& range) {
    const size_t blocks = blocks_touched(range.offset, range.length);
    sums.Resize(sums.size() + static_cast<int>(blocks), 0);
    checksum_blocks(range.offset, {transfer.buffer->data() + size, range.length},
                    std::span(sums.mutable_data(), sums.size()).last(blocks));
    size += range.length;
  };
  add_checksums(piece);
  for (const Piece& next : transfer.more) {
    pb::WriteRequest::Range& range = *request.add_more();
    range.set_offset(next.offset);
    range.set_length(next.length);
    add_checksums(next);
  }
  if (size <= max_payload_size) {
    request.set_payload(transfer.buffer->data(), size);
  } else {
    WEFT_CO_TRY(describe(*transfer.buffer, *request.mutable_buffer()));
  }
  co_return co_await cluster_.call(method::write, piece.group, std::move(request),
                                   {.session = transfer.session,
                                    .requester = transfer.requester,
                                    .subject = {transfer.inode, piece.offset, size},
                                    .reports = transfer.reports.get()});
}

Task<Result<std::string>> Carriers::Carrier::read(Transfer transfer) {
  const Piece& blocks = transfer.piece;
  const BufferRef& buffer = transfer.buffer;
  pb::ReadRequest request;
  *request.mutable_data() = std::move(transfer.data);
  request.set_offset(blocks.offset);
  request.set_length(blocks.length);
  if (buffer) WEFT_CO_TRY(describe(*buffer, *request.mutable_buffer()));
  if (buffer && cluster_.endpoint().transport().may_lose_pushes()) {
    std::ranges::copy(unfilled, buffer->data() + blocks.length - unfilled.size());
  }
  WEFT_CO_ASSIGN(
      pb::ReadReply reply,
      co_await cluster_.read_from(transfer.source.member,
                                  buffer ? method::read : method::read_small, std::move(request),
                                  {.session = transfer.session,
                                   .timeout = transfer.source.timeout,
                                   .exposed = buffer,
                                   .requester = transfer.requester,
                                   .subject = {transfer.inode, blocks.offset, blocks.length},
                                   .reports = transfer.reports.get()}));

  const std::string_view bytes =
      buffer ? std::string_view(buffer->data(), blocks.length) : reply.payload();
  if (bytes.size() != blocks.length) co_return fail(EBADMSG, "a read's reply is too short");
  const std::span sums(reply.checksums().data(), reply.checksums_size());
  if (const auto corrupt = find_corruption(blocks.offset, bytes, sums)) {
    if (buffer && bytes.ends_with(unfilled)) {
      co_return fail(ECONNRESET, "bytes of inode {} were lost with a connection",
                     raw(transfer.inode));
    }
    metrics::count(metrics::Incident::corrupt_data);
    co_return fail(EBADMSG,
                   "inode {} is corrupt at byte {}: the checksum from target {} does not match",
                   raw(transfer.inode), *corrupt,
                   raw(transfer.source.member.value_or(
                       cluster_.map().primary_of(blocks.group).value_or(TargetId{}))));
  }
  co_return std::move(*reply.mutable_payload());
}

Carriers::Carriers(ClusterView& cluster)
    : cluster_(cluster), own_(std::make_unique<Carrier>(cluster, Carrier::Buffers::own)) {}

Carriers::~Carriers() = default;

Task<> Carriers::add(Sibling reactor) {
  cluster_.share_with(reactor);
  Carrier* carrier = co_await reactor.thread->run(std::bind_front(Carrier::open_on, reactor));
  others_.push_back({.thread = reactor.thread,
                     .carrier = carrier,
                     .address = reactor.view->endpoint().transport().address()});
}

// Each storage reactor is left to one of ours. It has one core too, so more could gain little, and
// would multiply its connections and our share of its buffers.
const Carriers::Other* Carriers::choose(const Transfer& transfer) {
  uint64_t length = transfer.piece.length;
  for (const Piece& next : transfer.more) length += next.length;
  if (others_.empty() || length < least_worth_handing) return nullptr;
  const std::optional<TargetId> member = transfer.source.member;
  const Result<NodeId> node =
      member ? cluster_.map().node_of(*member) : cluster_.map().node_of(transfer.piece.group);
  if (!node || transfer.buffer->slab().empty()) return nullptr;
  if (const auto turn = turns_.find(*node); turn != turns_.end()) return &others_[turn->second];

  const auto peer = cluster_.map().addresses().find(*node);
  if (peer == cluster_.map().addresses().end()) return nullptr;
  // Replies come to the carrier's address, so only one on the peer's network uses that both ways.
  const auto best = std::ranges::min_element(others_, {}, [&](const Other& other) {
    const bool near = cluster_.endpoint().transport().is_near(other.address, peer->second);
    return std::pair(!near, other.peers);
  });
  ++best->peers;
  turns_[*node] = best - others_.begin();
  return &*best;
}

template <class Reply>
Task<Reply> Carriers::carry(Task<Reply> (Carrier::*move)(Transfer), Transfer transfer) {
  const Other* other = choose(transfer);
  if (other != nullptr) {
    // Its endpoint may keep the buffer in quarantine long after the call.
    Transfer handed = transfer;
    handed.buffer = other->thread->lend(transfer.buffer);
    const Outbound::Observer& observer = cluster_.endpoint().outbound().observer();
    if (observer) handed.reports = std::make_shared<std::vector<CallReport>>();
    const auto reports = handed.reports;
    Reply reply =
        co_await other->thread->run(std::bind_front(move, other->carrier, std::move(handed)));
    if (reports && observer) std::ranges::for_each(*reports, std::cref(observer));
    // It has met the limit on locked memory, and we have the buffer registered already.
    if (!reply.failed_with(ENOBUFS)) co_return reply;
  }
  co_return co_await std::invoke(move, own_, std::move(transfer));
}

Task<Result<pb::WriteReply>> Carriers::write(Transfer transfer) {
  return carry(&Carrier::write, std::move(transfer));
}

Task<Result<std::string>> Carriers::read(Transfer transfer) {
  return carry(&Carrier::read, std::move(transfer));
}

Task<MethodCounts> Carriers::calls_made() {
  MethodCounts sum = co_await own_->calls_made();
  for (const Other& other : others_) {
    const MethodCounts counts =
        co_await other.thread->run(std::bind_front(&Carrier::calls_made, other.carrier));
    for (const auto& [method, count] : counts) sum[method] += count;
  }
  co_return sum;
}

}  // namespace weft::client
