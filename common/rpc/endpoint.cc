#include "common/rpc/endpoint.h"

#include "common/runtime/log.h"

namespace weft {

Endpoint::Endpoint(Transport& transport, const LocalNode& self, Duration timeout)
    : transport_(transport),
      self_(self),
      keyring_(self.key, self.revoked_keys),
      outbound_(transport, self, keyring_, timeout),
      inbound_(transport, self, keyring_, outbound_) {
  transport_.set_receiver([this](std::string_view messages) { receive(messages); });
}

Endpoint::~Endpoint() {
  transport_.set_receiver([](std::string_view /*messages*/) {});
}

void Endpoint::receive(std::string_view messages) {
  while (!messages.empty()) {
    const Result<Frame> frame = take_frame(messages);
    if (!frame) {
      log::warning("dropped a malformed message: {}", frame.error().cause);
      return;
    }
    const FrameKind kind = frame->header.kind;
    const bool handshake = kind == FrameKind::hello || kind == FrameKind::welcome;
    if (!handshake && frame->header.version != protocol_version) {
      log::warning("dropped a message of protocol version {}; this weft speaks version {}",
                   frame->header.version, protocol_version);
    } else if (kind == FrameKind::hello || kind == FrameKind::request) {
      inbound_.receive(*frame);
    } else if (handshake || kind == FrameKind::reply || kind == FrameKind::no_channel) {
      outbound_.receive(*frame);
    } else {
      log::warning("dropped a malformed message: there is no kind {}", raw(kind));
    }
  }
}

MethodCounts Endpoint::counts_of(const metrics::Meters& meters) {
  MethodCounts counts;
  for (const auto& [id, meter] : meters.all()) counts.emplace(meter.name, meter.begun);
  return counts;
}

Failure Endpoint::malformed_request(std::string_view method, const Caller& caller) {
  log::warning("{} sent a malformed {} request", name_of(caller.node), method);
  return fail(EBADMSG, "the {} request is malformed", method);
}

}  // namespace weft
