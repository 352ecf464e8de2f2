#pragma once

#include <functional>
#include <map>
#include <memory>
#include <string>
#include <thread>

#include "common/runtime/clock.h"
#include "common/runtime/descriptor.h"
#include "common/runtime/result.h"

struct MHD_Daemon;

namespace weft {

// Serves one page, on a thread of its own. It bounds how many connections there are, how long each
// lives, and how large a request is.
class HttpServer : Pinned {
 public:
  struct Page {
    std::string path;
    std::string content_type;
    std::function<Result<std::string>()> make;  // Runs on that thread. A failure is sent as 503.
  };

  // At "host:port". Port 0 is any free one, and the host "*" is every address of the machine.
  static Result<std::unique_ptr<HttpServer>> start(const std::string& listen, Page page);
  ~HttpServer();

  // As "host:port", in numbers.
  [[nodiscard]] const std::string& address() const { return address_; }

 private:
  struct Callbacks;

  explicit HttpServer(Page page) : page_(std::move(page)) {}

  void serve();

  Page page_;
  std::string address_;
  Descriptor stop_;
  MHD_Daemon* daemon_ = nullptr;
  std::map<int, Instant> deadlines_;  // Of the connections, by descriptor.
  std::thread thread_;
};

}  // namespace weft
