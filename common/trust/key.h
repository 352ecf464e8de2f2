#pragma once

#include <optional>
#include <string>

#include "common/cluster/ids.h"
#include "common/rpc/method.h"
#include "common/runtime/clock.h"
#include "common/runtime/result.h"
#include "common/trust/secret.h"

namespace weft {

inline constexpr size_t max_key_name_size = 64;

// Whom a key that squashes root takes it for.
inline constexpr uint32_t nobody = 65534;

// What a key lets its holder do. A pass has the limits of the client key that it came from.
struct Rights {
  // Such a key reaches only the files that a shard has given it a capability for.
  [[nodiscard]] bool restricted() const { return squash_root || confined(); }
  [[nodiscard]] bool confined() const { return root != root_inode; }

  Needs level = Needs::server_key;
  std::string name = "server";
  uint64_t serial = 0;  // Tells client keys apart.
  bool read_only = false;
  bool squash_root = false;
  InodeId root = root_inode;
  uint32_t project = 0;  // The one that `root` is the top of.
  std::optional<WallTime> expires;
};

// A secret, and what it proves. The server key makes client keys, and a client key makes its pass.
// Each secret follows from its maker's, so servers keep no list of them.
class Key {
 public:
  // The server key that everybody knows, for a cluster without trust.
  Key() = default;
  explicit Key(const Secret& server_secret) : secret_(server_secret) {}

  // For the server key only. These claims are from a peer, and prove nothing by themselves.
  [[nodiscard]] Key client_key(const Rights& rights) const;
  [[nodiscard]] Result<Key> client_key_with(std::string claims) const;

  // For a client key only.
  [[nodiscard]] Key pass() const;

  // One line of text, and back. Errors show nothing of it.
  [[nodiscard]] std::string text() const;
  static Result<Key> parse(std::string_view text);

  [[nodiscard]] const Rights& rights() const { return rights_; }
  [[nodiscard]] const Secret& secret() const { return secret_; }
  [[nodiscard]] const std::string& claims() const { return claims_; }

  // Only the server key has the secret of this public key, so no client can pose as a server.
  [[nodiscard]] const Secret& servers() const { return servers_; }
  [[nodiscard]] Secret exchange_secret() const { return derive(secret_, "exchange"); }

  bool operator==(const Key& other) const { return secret_ == other.secret_; }
  auto operator<=>(const Key& other) const { return secret_ <=> other.secret_; }

 private:
  Secret secret_{};
  Secret servers_{};
  std::string claims_;
  Rights rights_;
};

// Such as "a client key".
const char* name_of(Needs level);

}  // namespace weft
