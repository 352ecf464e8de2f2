#include "client/api/mover.h"

#include "client/api/counters.h"
#include "client/core/file/retries.h"
#include "client/core/processes.h"
#include "common/layout/checksum.h"
#include "common/layout/data_ref.h"
#include "common/proto/storage_methods.h"

namespace weft::api {
namespace {

constexpr Duration quarantine_check_interval = 50ms;

void describe(const Exposure& exposure, pb::RemoteBuffer& remote) {
  const RemoteBuffer place = exposure.remote();
  remote.set_address(place.address);
  remote.set_key(place.key);
}

// These need no packing, and come with the checksums that their writer made.
bool is_whole_blocks(const Transfer& transfer) {
  const Ranges& run = transfer.runs.front();
  return run.length == transfer.length && run.offset % block_size == 0 &&
         run.length % block_size == 0;
}

// The file offset of the transfer's byte at that distance from its first.
uint64_t offset_at(const Transfer& transfer, uint64_t distance) {
  auto run = transfer.runs.begin();
  for (; distance >= run->bytes(); ++run) distance -= run->bytes();
  return run->offset + (distance / run->length * run->stride) + (distance % run->length);
}

// With room for its checksums.
pb::WriteRequest write_request(const Transfer& transfer) {
  pb::WriteRequest request;
  request.set_offset(transfer.runs.front().offset);
  request.set_length(transfer.runs.front().length);
  for (const Ranges& run : std::span(transfer.runs).subspan(1)) {
    pb::WriteRequest::Range& range = *request.add_more();
    range.set_offset(run.offset);
    range.set_length(run.length);
  }
  size_t blocks = 0;
  for (const Ranges& run : transfer.runs) blocks += blocks_touched(run.offset, run.length);
  request.mutable_checksums()->Resize(static_cast<int>(blocks), 0);
  return request;
}

void checksum_runs(const Transfer& transfer, std::string_view bytes, std::span<uint64_t> sums) {
  for (const Ranges& run : transfer.runs) {
    const size_t blocks = blocks_touched(run.offset, run.length);
    checksum_blocks(run.offset, bytes.substr(0, run.length), sums.first(blocks));
    bytes.remove_prefix(run.length);
    sums = sums.subspan(blocks);
  }
}

}  // namespace

Mover::Mover(EventLoop& loop, std::unique_ptr<Node> node, Duration deadline)
    : node_(std::move(node)),
      deadline_(deadline),
      requester_{.job = client::this_job()},
      site_{.loop = loop, .transport = node_->transport()} {}

Mover::~Mover() { node_->hang_up(); }

Task<Semaphore::Permit> Mover::admit(TargetId target, const Transfer& transfer) {
  Window& window = windows_[target];
  return (transfer.length > max_payload_size ? window.exposed : window.copied).acquire();
}

Result<Attachment*> Mover::attachment_of(const Segment& segment) {
  std::unique_ptr<Attachment>& attachment = attachments_[segment.memory];
  if (!attachment) {
    WEFT_ASSIGN(attachment, segment.memory->attach(site_));
  }
  return attachment.get();
}

Task<Status> Mover::read(const pb::Grant& grant, const Transfer& transfer,
                         client::ReadAttempts& attempts) {
  while (true) {
    const Source source = attempts.next();
    Status status = co_await (transfer.exposed() ? read_exposed(grant, transfer, source)
                                                 : read_copied(grant, transfer, source));
    if (status || !co_await attempts.after(status.error().code)) co_return status;
    // No other copy may be read into memory that this one can still reach.
    if (transfer.exposed() && status.failed_with(ETIMEDOUT)) co_return status;
  }
}

Task<Status> Mover::read_copied(const pb::Grant& grant, const Transfer& transfer, Source source) {
  WEFT_CO_ASSIGN(const pb::ReadReply reply, co_await ask(grant, transfer, source, nullptr));
  if (reply.payload().size() != transfer.length) co_return corrupt(transfer, source, 0);
  network_bytes += transfer.length;
  const std::span sums(reply.checksums().data(), reply.checksums_size());
  if (const auto wrong = find_corruption(0, reply.payload(), sums)) {
    co_return corrupt(transfer, source, *wrong);
  }
  co_return co_await copy_in(transfer, reply.payload());
}

Task<Status> Mover::read_exposed(const pb::Grant& grant, const Transfer& transfer, Source source) {
  const Segment& first = transfer.segments.front();
  WEFT_CO_ASSIGN(Attachment* const attachment, attachment_of(first));
  WEFT_CO_ASSIGN(const std::shared_ptr<Exposure> exposure,
                 co_await attachment->expose(first.place, transfer.length, Direction::read));
  const Result<pb::ReadReply> reply = co_await ask(grant, transfer, source, exposure);
  if (reply.failed_with(ETIMEDOUT)) co_return fail(reply.error());

  // If the server restarted, the endpoint keeps the place until the old one's bytes have drained.
  for (const Instant deadline = now() + deadline_; exposure.use_count() > 1;) {
    if (now() >= deadline) co_return fail(ETIMEDOUT, "a restarted storage server does not answer");
    co_await sleep_for(quarantine_check_interval);
  }
  WEFT_CO_TRY(reply);
  network_bytes += transfer.length;

  std::vector<uint64_t> sums(blocks_touched(0, transfer.length));
  WEFT_CO_TRY(co_await exposure->checksum(0, sums));
  if (const auto wrong = std::ranges::mismatch(sums, reply->checksums()).in1; wrong != sums.end()) {
    co_return corrupt(transfer, source, (wrong - sums.begin()) * block_size);
  }
  WEFT_CO_TRY(co_await exposure->deliver());
  bytes_by(attachment->exposed_path(), Direction::read) += transfer.length;
  co_return {};
}

Task<Result<pb::ReadReply>> Mover::ask(const pb::Grant& grant, const Transfer& transfer,
                                       Source source, std::shared_ptr<Exposure> exposure) {
  const auto call = [&](auto small, auto exposed, auto request) {
    *request.mutable_data() = data_ref(grant.inode(), transfer.group, cluster().map());
    if (exposure) describe(*exposure, *request.mutable_buffer());
    ++requests_made;
    return cluster().read_from(source.member, exposure ? exposed : small, std::move(request),
                               {.session = SessionId{grant.session()},
                                .timeout = source.timeout,
                                .exposed = exposure,
                                .requester = requester_});
  };
  if (is_whole_blocks(transfer)) {
    pb::ReadRequest request;
    request.set_offset(transfer.runs.front().offset);
    request.set_length(transfer.length);
    return call(method::read_small, method::read, std::move(request));
  }
  pb::ReadRangesRequest request;
  for (const Ranges& ranges : transfer.runs) {
    pb::ReadRangesRequest::Run& run = *request.add_runs();
    run.set_offset(ranges.offset);
    run.set_length(ranges.length);
    run.set_count(ranges.count);
    run.set_stride(ranges.stride);
  }
  return call(method::read_ranges_small, method::read_ranges, std::move(request));
}

Failure Mover::corrupt(const Transfer& transfer, Source source, uint64_t distance) const {
  return fail(
      EBADMSG, "the file is corrupt at byte {}: the checksum from target {} does not match",
      offset_at(transfer, distance),
      raw(source.member.value_or(cluster().map().primary_of(transfer.group).value_or(TargetId{}))));
}

Task<Status> Mover::copy_in(const Transfer& transfer, std::string_view bytes) {
  for (const Segment& segment : transfer.segments) {
    WEFT_CO_ASSIGN(Attachment* const attachment, attachment_of(segment));
    WEFT_CO_TRY(co_await attachment->copy_in(segment.place, bytes.substr(0, segment.length)));
    bytes.remove_prefix(segment.length);
    bytes_by(attachment->copied_path(), Direction::read) += segment.length;
  }
  co_return {};
}

Task<Status> Mover::read_inline(const pb::Inode& inode, const Transfer& transfer) {
  const std::string& content = inode.inline_data();
  std::string bytes(transfer.length, '\0');
  char* into = bytes.data();
  for (const Ranges& run : transfer.runs) {
    for (uint64_t at = run.offset; at < std::min(run.end(), content.size()); at += run.stride) {
      content.copy(into, run.length, at);
      into += run.length;
    }
  }
  co_return co_await copy_in(transfer, bytes);
}

Task<Result<pb::WriteReply>> Mover::write(const pb::Grant& grant, const Transfer& transfer,
                                          uint64_t serial) {
  for (client::Retries retries(deadline_);;) {
    Result<pb::WriteReply> reply = co_await write_once(grant, transfer, serial);
    if (reply || !co_await retries.after(reply.error().code)) co_return reply;
  }
}

Task<Result<pb::WriteReply>> Mover::write_once(const pb::Grant& grant, const Transfer& transfer,
                                               uint64_t serial) {
  pb::WriteRequest request = write_request(transfer);
  request.set_serial(serial);
  const std::span sums(request.mutable_checksums()->mutable_data(), request.checksums_size());

  std::unique_ptr<Exposure> exposure;
  if (transfer.exposed()) {
    const Segment& first = transfer.segments.front();
    WEFT_CO_ASSIGN(Attachment* const attachment, attachment_of(first));
    WEFT_CO_ASSIGN(exposure,
                   co_await attachment->expose(first.place, transfer.length, Direction::write));
    WEFT_CO_TRY(co_await exposure->checksum(request.offset(), sums));
    describe(*exposure, *request.mutable_buffer());
  } else {
    std::string& payload = *request.mutable_payload();
    for (const Segment& segment : transfer.segments) {
      WEFT_CO_ASSIGN(Attachment* const attachment, attachment_of(segment));
      payload.resize(payload.size() + segment.length);
      WEFT_CO_TRY(
          co_await attachment->copy_out(segment.place, std::span(payload).last(segment.length)));
    }
    checksum_runs(transfer, payload, sums);
  }

  *request.mutable_data() = data_ref(grant.inode(), transfer.group, cluster().map());
  ++requests_made;
  WEFT_CO_ASSIGN(
      pb::WriteReply reply,
      co_await cluster().call(method::write, transfer.group, std::move(request),
                              {.session = SessionId{grant.session()}, .requester = requester_}));
  network_bytes += transfer.length;
  for (const Segment& segment : transfer.segments) {
    const Attachment& attachment = *attachments_.at(segment.memory);
    const Path path = exposure ? attachment.exposed_path() : attachment.copied_path();
    bytes_by(path, Direction::write) += segment.length;
  }
  co_return reply;
}

}  // namespace weft::api
