#include "common/trust/key.h"

#include <sodium.h>

#include <algorithm>

#include "common/proto/trust.pb.h"

namespace weft {
namespace {

constexpr std::string_view prefix = "weft-key-";
constexpr std::string_view format_version = "1:";
constexpr int base64 = sodium_base64_VARIANT_URLSAFE_NO_PADDING;
constexpr size_t check_size = 4;
constexpr size_t max_claims_size = 256;
constexpr int64_t latest_expiry = int64_t{1} << 33;  // A WallTime can hold it.

// Against slips in copying only.
std::string check_of(std::string_view record) {
  return std::string(bytes_of(tag_of({}, record)).substr(0, check_size));
}

bool take_secret(std::string_view bytes, Secret& secret) {
  if (bytes.size() != secret.size()) return false;
  std::ranges::copy(bytes, secret.begin());
  return true;
}

std::string claims_of(const Rights& rights) {
  pb::Claims claims;
  claims.set_name(rights.name);
  claims.set_serial(rights.serial);
  claims.set_read_only(rights.read_only);
  claims.set_squash_root(rights.squash_root);
  if (rights.confined()) claims.set_root(raw(rights.root));
  claims.set_project(rights.project);
  if (rights.expires) claims.set_expires_unix(rights.expires->time_since_epoch() / 1s);
  return claims.SerializeAsString();
}

Result<Rights> rights_in(const std::string& bytes) {
  pb::Claims claims;
  if (bytes.empty() || bytes.size() > max_claims_size || !claims.ParseFromString(bytes) ||
      claims.name().size() > max_key_name_size || claims.expires_unix() < 0 ||
      claims.expires_unix() > latest_expiry) {
    return fail(EKEYREJECTED, "the key is damaged");
  }
  Rights rights{.level = Needs::client_key,
                .name = claims.name(),
                .serial = claims.serial(),
                .read_only = claims.read_only(),
                .squash_root = claims.squash_root(),
                .root = claims.root() == 0 ? root_inode : InodeId{claims.root()},
                .project = claims.project()};
  if (claims.expires_unix() != 0) {
    rights.expires = WallTime(std::chrono::seconds(claims.expires_unix()));
  }
  // To overlook a limit would be to lift it.
  if (claims_of(rights) != bytes) {
    return fail(EKEYREJECTED, "the key has a limit that this weft does not know; upgrade weft");
  }
  return rights;
}

}  // namespace

Key Key::client_key(const Rights& rights) const {
  Result<Key> key = client_key_with(claims_of(rights));
  WEFT_ASSERT(key);
  key->servers_ = public_key_of(exchange_secret());
  return *std::move(key);
}

Result<Key> Key::client_key_with(std::string claims) const {
  WEFT_ASSERT(rights_.level == Needs::server_key);
  Key key(derive(secret_, "client key", claims));
  WEFT_ASSIGN(key.rights_, rights_in(claims));
  key.claims_ = std::move(claims);
  return key;
}

Key Key::pass() const {
  WEFT_ASSERT(rights_.level == Needs::client_key);
  Key pass = *this;
  pass.secret_ = derive(secret_, "pass");
  pass.rights_.level = Needs::pass;
  return pass;
}

std::string Key::text() const {
  pb::KeyRecord record;
  record.set_secret(std::string(bytes_of(secret_)));
  if (rights_.level != Needs::server_key) {
    record.set_claims(claims_);
    record.set_servers(std::string(bytes_of(servers_)));
    record.set_pass(rights_.level == Needs::pass);
  }
  std::string bytes = record.SerializeAsString();
  bytes += check_of(bytes);
  std::string letters(::sodium_base64_encoded_len(bytes.size(), base64), '\0');
  ::sodium_bin2base64(letters.data(), letters.size(),
                      reinterpret_cast<const uint8_t*>(bytes.data()), bytes.size(), base64);
  letters.pop_back();
  return std::string(prefix).append(format_version).append(letters);
}

Result<Key> Key::parse(std::string_view text) {
  // Whatever comes before it is a comment, or a byte order mark.
  const size_t start = text.find(prefix);
  if (start == std::string_view::npos) return fail(EINVAL, "it is not a Weft key");
  text.remove_prefix(start + prefix.size());
  if (!text.starts_with(format_version)) {
    return fail(EINVAL, "the key's format is newer than this weft; upgrade weft");
  }
  text.remove_prefix(format_version.size());

  const Failure damaged = fail(EINVAL, "the key is damaged");
  std::string bytes(text.size(), '\0');
  size_t size = 0;
  if (::sodium_base642bin(reinterpret_cast<uint8_t*>(bytes.data()), bytes.size(), text.data(),
                          text.size(), " \t\r\n", &size, nullptr, base64) != 0 ||
      size < check_size) {
    return damaged;
  }
  const std::string body = bytes.substr(0, size - check_size);
  pb::KeyRecord record;
  Key key;
  if (bytes.substr(body.size(), check_size) != check_of(body) || !record.ParseFromString(body) ||
      !take_secret(record.secret(), key.secret_)) {
    return damaged;
  }
  if (record.claims().empty()) return key;

  if (!take_secret(record.servers(), key.servers_)) return damaged;
  WEFT_ASSIGN(key.rights_, rights_in(record.claims()));
  key.claims_ = record.claims();
  if (record.pass()) key.rights_.level = Needs::pass;
  return key;
}

const char* name_of(Needs level) {
  switch (level) {
    case Needs::pass:
      return "a mount's pass";
    case Needs::client_key:
      return "a client key";
    case Needs::server_key:
      return "the server key";
  }
  std::unreachable();
}

}  // namespace weft
