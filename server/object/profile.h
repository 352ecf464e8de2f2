#pragma once

#include <functional>
#include <string>

#include "common/runtime/result.h"

// Where the store is and who we are to it, from the variables and files that AWS's tools read.
namespace weft::s3 {

// What the user gave to Weft itself. Each goes before the variables and files, unless empty.
struct Overrides {
  std::string endpoint;  // Such as "https://minio.example:9000".
  std::string region;
  std::string profile;
  bool anonymous = false;  // Requests go unsigned, as a public bucket allows.

  bool operator==(const Overrides&) const = default;
};

struct Credentials {
  std::string key_id;  // Empty if anonymous.
  std::string secret;
  std::string token;
  std::string origin;  // For messages.

  bool operator==(const Credentials&) const = default;
};

enum class Addressing : uint8_t { automatic, path, virtual_host };

struct Profile {
  Credentials credentials;
  std::string region;
  std::string endpoint;  // "scheme://host[:port]", or empty for AWS itself.
  Addressing addressing = Addressing::automatic;
  std::string ca_bundle;
};

// The seam for tests. A variable that is not set is empty; a file that is not there is ENOENT.
struct Environment {
  std::function<std::string(const char* name)> variable;
  std::function<Result<std::string>(const std::string& path)> file;

  static Environment of_process();
};

// EACCES if there are no credentials. No instance metadata service is ever asked for any.
Result<Profile> load_profile(const Overrides& overrides, const Environment& environment);

}  // namespace weft::s3
