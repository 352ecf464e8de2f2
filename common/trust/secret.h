#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <string_view>

// The few things that Weft asks of libsodium.
namespace weft {

using Secret = std::array<uint8_t, 32>;
using Tag = std::array<uint8_t, 16>;

// Of a value that has no padding.
template <class T>
std::string_view bytes_of(const T& value) {
  return {reinterpret_cast<const char*>(&value), sizeof value};
}

Secret random_secret();

// Keyed BLAKE2b. The purpose keeps a secret for one use from serving another.
Secret derive(const Secret& from, std::string_view purpose, std::string_view detail = {});

// SipHash-2-4 with 128 bits, under the first half of the secret.
Tag tag_of(const Secret& secret, std::string_view bytes);

// In constant time.
bool matches(const Tag& right, std::string_view given);

// X25519. Agreeing fails for a public key that would fix the result.
Secret public_key_of(const Secret& secret);
bool agree(const Secret& ours, const Secret& their_public, Secret& shared);

}  // namespace weft
