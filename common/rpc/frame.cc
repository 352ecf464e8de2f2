#include "common/rpc/frame.h"

#include <algorithm>
#include <cstddef>
#include <cstring>

#include <xxhash.h>

namespace weft {
namespace {

uint64_t checksum_of(const Frame& frame) {
  uint64_t sum = XXH3_64bits(&frame.header, offsetof(FrameHeader, checksum));
  sum = XXH3_64bits_withSeed(frame.address.data(), frame.address.size(), sum);
  return sum ^ XXH3_64bits(frame.body.data(), frame.body.size());
}

// The body's tag stands in for it, in the MAC's place, which saves copying it.
Tag mac_of(const Frame& frame, const Secret& secret) {
  Secret other_half = secret;
  std::ranges::rotate(other_half, other_half.begin() + (sizeof secret / 2));
  FrameHeader header = frame.header;
  header.mac = tag_of(other_half, frame.body);
  constexpr size_t signed_size = offsetof(FrameHeader, checksum);
  std::array<char, signed_size + max_address_size> bytes;  // NOLINT(*-member-init)
  std::memcpy(bytes.data(), &header, signed_size);
  frame.address.copy(&bytes[signed_size], max_address_size);
  return tag_of(secret, {bytes.data(), signed_size + frame.address.size()});
}

}  // namespace

Secret handshake_secret(const Secret& shared) { return derive(shared, "handshake"); }

Secret channel_secret(const Secret& shared, NodeId caller, uint64_t channel) {
  return derive(shared, "channel", bytes_of(std::array{raw(caller), channel}));
}

bool is_signed_by(const Frame& frame, const Secret& secret) {
  return matches(mac_of(frame, secret), bytes_of(frame.header.mac));
}

void seal(Frame& frame, const Secret& secret) {
  WEFT_ASSERT(frame.address.size() <= max_address_size && frame.body.size() <= max_body_size);
  frame.header.address_size = static_cast<uint16_t>(frame.address.size());
  frame.header.body_size = static_cast<uint32_t>(frame.body.size());
  frame.header.mac = mac_of(frame, secret);
  frame.header.checksum = checksum_of(frame);
}

Result<Frame> take_frame(std::string_view& bytes) {
  Frame frame;
  FrameHeader& header = frame.header;
  if (bytes.size() < sizeof header) {
    return fail(EBADMSG, "{} bytes are too few for a header", bytes.size());
  }
  std::memcpy(&header, bytes.data(), sizeof header);
  if (header.magic != frame_magic) return fail(EBADMSG, "it does not start with Weft's magic");

  const size_t size = sizeof header + header.address_size + header.body_size;
  if (header.address_size > max_address_size || header.body_size > max_body_size ||
      size > bytes.size()) {
    return fail(EBADMSG, "its header claims {} bytes, of which {} came", size, bytes.size());
  }
  frame.address = bytes.substr(sizeof header, header.address_size);
  frame.body = bytes.substr(sizeof header + header.address_size, header.body_size);
  if (header.checksum != checksum_of(frame)) return fail(EBADMSG, "its checksum is wrong");
  bytes.remove_prefix(size);
  return frame;
}

void send_frame(Transport& transport, const Address& to, Frame frame, const Secret& secret) {
  seal(frame, secret);
  const std::string_view header(reinterpret_cast<const char*>(&frame.header), sizeof frame.header);
  transport.send(to, std::array{header, frame.address, frame.body});
}

}  // namespace weft
