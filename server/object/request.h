#pragma once

#include <map>
#include <string>
#include <string_view>

#include "server/object/object.h"
#include "server/object/profile.h"

// How a request is addressed and signed, by AWS's Signature Version 4.
namespace weft::s3 {

using Headers = std::map<std::string, std::string>;  // Names are in lower case.

struct Request {
  std::string method;
  Location location;                         // Without a key, it is for the bucket.
  std::map<std::string, std::string> query;  // Names need no encoding, and values have none yet.
  Headers headers;
  Source body;
};

struct SignedRequest {
  std::string method;
  std::string url;
  Headers headers;
  Source body;
};

Status check_bucket(std::string_view bucket);
uint64_t size_of(Source bytes);

// Adds the body's digest, which the store checks. It is apart from sign() so that a retry need not
// read the body again.
Status add_digest(Request& request, const Credentials& credentials);

// Adds Content-MD5, for a store that will not go by the SHA-256 alone.
Status add_md5(Request& request);

Result<SignedRequest> sign(const Request& request, const Profile& profile,
                           const std::string& region, WallTime now);

}  // namespace weft::s3
