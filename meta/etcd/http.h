#pragma once

#include <memory>
#include <string>

#include "common/http/libcurl.h"
#include "common/runtime/clock.h"
#include "common/runtime/result.h"

namespace weft::etcd {

// Paths of PEM files. Without `ca`, the machine's own authorities are trusted.
struct Tls {
  std::string ca;
  std::string cert;
  std::string key;
};

// Blocking requests through libcurl, over connections that stay open. One thread at a time.
class Http : Pinned {
 public:
  struct Response {
    int status = 0;
    std::string body;
  };

  // The first call loads libcurl.
  static Result<std::unique_ptr<Http>> create(const Tls& tls);
  ~Http();

  Result<Response> post(const std::string& url, const std::string& body, Duration timeout);

 private:
  explicit Http(void* handle) : handle_(handle) {}

  void* handle_;
  Libcurl::List headers_;
};

}  // namespace weft::etcd
