#pragma once

#include <atomic>
#include <memory>
#include <string>

#include "server/object/reply.h"

namespace weft::s3 {

// Single HTTP exchanges, over connections that stay open. One thread at a time, but for cancel().
class Connection : Pinned {
 public:
  // Without a bundle, the machine's own authorities are trusted.
  static Result<std::unique_ptr<Connection>> create(std::string ca_bundle);
  ~Connection();

  // A successful reply's body goes to the download, if there is one. EAGAIN if the network failed,
  // or EPIPE if it did while we were sending.
  Result<Reply> exchange(const SignedRequest& request, Download* download, Duration stall);

  // A sleep that cancel() ends.
  Status pause(Duration duration);

  void cancel();

 private:
  struct Transfer;

  explicit Connection(std::string ca_bundle) : ca_bundle_(std::move(ca_bundle)) {}

  Status configure(const SignedRequest& request, Transfer& transfer);
  Status drive(Transfer& transfer, Duration stall, uint64_t size);
  Status wait(Duration at_most);

  std::string ca_bundle_;
  void* handle_ = nullptr;
  void* multi_ = nullptr;  // Only this interface of libcurl's can be woken.
  std::atomic<bool> cancelled_ = false;
};

}  // namespace weft::s3
