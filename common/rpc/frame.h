#pragma once

#include <array>
#include <cstdint>
#include <string_view>

#include "common/cluster/ids.h"
#include "common/fabric/transport.h"
#include "common/trust/secret.h"

namespace weft {

inline constexpr uint32_t frame_magic = 0x54464557;  // "WEFT"
inline constexpr uint16_t protocol_version = 1;

enum class FrameKind : uint8_t {
  hello = 1,
  welcome = 2,
  request = 3,
  reply = 4,
  no_channel = 5,  // The receiver does not know the request's channel, and did not run it.
};

// The start of every message, little-endian. The sender's address and the body follow it.
// Hello and welcome keep this form in every protocol version.
struct FrameHeader {
  uint32_t magic = frame_magic;
  uint16_t version = protocol_version;
  FrameKind kind = FrameKind::request;
  uint8_t priority = 0;
  uint16_t method = 0;
  uint16_t slot = 0;
  uint16_t address_size = 0;
  uint16_t error = 0;  // An errno. The body is then its cause, as text.
  uint32_t body_size = 0;
  uint32_t target = 0;  // In a reply: the target that served the request plus 1, or else 0.
  uint64_t sender = 0;
  uint64_t channel = 0;
  uint64_t session = 0;
  uint64_t request_id = 0;
  uint64_t watermark = 0;  // The sender waits for no request below this id.
  uint64_t job = 0;
  uint32_t queued_us = 0;  // In a reply: how long the request waited for a buffer or its turn,
  uint32_t served_us = 0;  // and the rest of the server's time, without transfers of data.
  Tag mac{};
  uint64_t checksum = 0;
};
static_assert(sizeof(FrameHeader) == 104);

inline constexpr size_t max_body_size = max_message_size - sizeof(FrameHeader) - max_address_size;

struct Frame {
  FrameHeader header;
  std::string_view address;
  std::string_view body;
};

// What signs a handshake, and the frames of one channel, given the secret that its two ends share.
// A server draws each channel's id afresh, so a frame that is replayed fits no later one.
Secret handshake_secret(const Secret& shared);
Secret channel_secret(const Secret& shared, NodeId caller, uint64_t channel);

// A refusal is for a peer that may share no secret with us.
inline constexpr Secret no_secret{};

// Fills in the sizes, the MAC and the checksum.
void seal(Frame& frame, const Secret& secret);
bool is_signed_by(const Frame& frame, const Secret& secret);

// Takes one frame off the front of the bytes. Its views point into them.
Result<Frame> take_frame(std::string_view& bytes);

// Seals the frame and sends it.
void send_frame(Transport& transport, const Address& to, Frame frame, const Secret& secret);

}  // namespace weft
