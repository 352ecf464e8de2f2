#pragma once

#include <memory>
#include <set>

#include "common/trust/key.h"

namespace weft {

// A peer, as its credential describes it. It is that peer only once a frame bears its secret's tag.
struct KeyHolder {
  Rights rights;
  Secret shared{};     // Known to its endpoint and to the servers, and to no other client.
  Secret of_shards{};  // These two sign the capabilities that it shows.
  Secret of_mount{};
};

using KeyHolderRef = std::shared_ptr<const KeyHolder>;

// One endpoint's key: how it proves it, and whom it recognises by it.
class Keyring {
 public:
  Keyring(Key key, std::set<std::string> revoked);

  // For a hello.
  [[nodiscard]] const std::string& credential() const { return credential_; }

  // What it shares with the servers.
  [[nodiscard]] const Secret& shared() const { return shared_; }

  // A client recognises only servers. Fails with EKEYREJECTED.
  [[nodiscard]] Result<KeyHolderRef> recognise(const std::string& credential) const;

 private:
  Key key_;
  std::set<std::string> revoked_;
  std::string credential_;
  Secret shared_;
};

Status check_unexpired(const Rights& rights);

}  // namespace weft
