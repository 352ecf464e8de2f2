#include "common/trust/keyring.h"

#include <algorithm>

#include "common/proto/trust.pb.h"
#include "common/runtime/reactor.h"
#include "common/trust/capability.h"

namespace weft {
namespace {

Tag proof_of(const Key& key, std::string_view exchange) {
  return tag_of(derive(key.secret(), "proof"), exchange);
}

// Nodes share a client key, so that alone would let one read another's tags, or pose as a server.
Secret shared_secret(const Key& key, const Secret& agreed) {
  return derive(key.secret(), "shared", bytes_of(agreed));
}

}  // namespace

Keyring::Keyring(Key key, std::set<std::string> revoked)
    : key_(std::move(key)), revoked_(std::move(revoked)), shared_(key_.secret()) {
  if (key_.rights().level == Needs::server_key) return;
  const auto ours =
      std::bit_cast<Secret>(std::array{random_u64(), random_u64(), random_u64(), random_u64()});
  Secret agreed{};
  // With a public key that cannot be a server's, nobody gets to share our secret.
  if (!agree(ours, key_.servers(), agreed)) agreed = ours;
  shared_ = shared_secret(key_, agreed);

  pb::Credential credential;
  credential.set_claims(key_.claims());
  credential.set_pass(key_.rights().level == Needs::pass);
  credential.set_exchange(std::string(bytes_of(public_key_of(ours))));
  credential.set_proof(std::string(bytes_of(proof_of(key_, credential.exchange()))));
  credential_ = credential.SerializeAsString();
}

Result<KeyHolderRef> Keyring::recognise(const std::string& credential) const {
  if (credential.empty()) return std::make_shared<const KeyHolder>(KeyHolder{.shared = shared_});

  const Failure foreign = fail(EKEYREJECTED, "the key is not this cluster's");
  pb::Credential given;
  Secret theirs;
  if (key_.rights().level != Needs::server_key || !given.ParseFromString(credential) ||
      given.exchange().size() != theirs.size()) {
    return foreign;
  }
  WEFT_ASSIGN(const Key client, key_.client_key_with(given.claims()));
  const Key key = given.pass() ? client.pass() : client;
  std::ranges::copy(given.exchange(), theirs.begin());
  Secret agreed;
  if (!matches(proof_of(key, given.exchange()), given.proof()) ||
      !agree(key_.exchange_secret(), theirs, agreed)) {
    return foreign;
  }
  if (revoked_.contains(key.rights().name)) {
    return fail(EKEYREJECTED, R"(the key "{}" is revoked)", key.rights().name);
  }
  WEFT_TRY(check_unexpired(key.rights()));
  return std::make_shared<const KeyHolder>(
      KeyHolder{.rights = key.rights(),
                .shared = shared_secret(key, agreed),
                .of_shards = derive(key_.secret(), "shard's capability", client.claims()),
                .of_mount = capability_secret(client)});
}

Status check_unexpired(const Rights& rights) {
  if (!rights.expires || wall_time() < *rights.expires) return {};
  return fail(EKEYREJECTED, R"(the key "{}" has expired)", rights.name);
}

}  // namespace weft
