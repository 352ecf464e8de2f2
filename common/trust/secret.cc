#include "common/trust/secret.h"

#include <sodium.h>

#include <string>

#include "common/runtime/result.h"

namespace weft {
namespace {

static_assert(sizeof(Tag) == crypto_shorthash_siphashx24_BYTES);
static_assert(sizeof(Secret) >= crypto_shorthash_siphashx24_KEYBYTES);
static_assert(sizeof(Secret) == crypto_scalarmult_BYTES);

const uint8_t* unsigned_data(std::string_view bytes) {
  return reinterpret_cast<const uint8_t*>(bytes.data());
}

void start_sodium() {
  static const bool started = ::sodium_init() >= 0;
  WEFT_ASSERT(started);
}

}  // namespace

Secret random_secret() {
  start_sodium();
  Secret secret;
  ::randombytes_buf(secret.data(), secret.size());
  return secret;
}

Secret derive(const Secret& from, std::string_view purpose, std::string_view detail) {
  start_sodium();
  const std::string input = std::string(purpose).append(1, '\0').append(detail);
  Secret derived;
  ::crypto_generichash(derived.data(), derived.size(), unsigned_data(input), input.size(),
                       from.data(), from.size());
  return derived;
}

Tag tag_of(const Secret& secret, std::string_view bytes) {
  Tag tag;
  ::crypto_shorthash_siphashx24(tag.data(), unsigned_data(bytes), bytes.size(), secret.data());
  return tag;
}

bool matches(const Tag& right, std::string_view given) {
  return given.size() == right.size() &&
         ::crypto_verify_16(right.data(), unsigned_data(given)) == 0;
}

Secret public_key_of(const Secret& secret) {
  start_sodium();
  Secret point;
  WEFT_ASSERT(::crypto_scalarmult_base(point.data(), secret.data()) == 0);
  return point;
}

bool agree(const Secret& ours, const Secret& their_public, Secret& shared) {
  start_sodium();
  return ::crypto_scalarmult(shared.data(), ours.data(), their_public.data()) == 0;
}

}  // namespace weft
