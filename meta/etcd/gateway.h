#pragma once

#include <memory>
#include <string>
#include <vector>

#include "common/runtime/blocking_pool.h"
#include "meta/etcd/http.h"
#include "meta/etcd/protocol.h"

namespace weft::etcd {

// Calls one member of an etcd cluster, and turns to the next whenever a call fails.
class Gateway : Pinned {
 public:
  // Endpoints are such as "https://node1:2379". As many calls run at once as there are threads.
  static Result<std::unique_ptr<Gateway>> open(EventLoop& loop, std::vector<std::string> endpoints,
                                               Tls tls, size_t threads);

  // One attempt. After a failure, whose cause names the member, the request may yet take effect.
  Task<Result<Reply>> call(Request request);

  [[nodiscard]] size_t members() const { return endpoints_.size(); }

 private:
  Gateway(std::vector<std::string> endpoints, Tls tls)
      : endpoints_(std::move(endpoints)), tls_(std::move(tls)) {}

  Task<Result<Reply>> call_member(size_t member, Request request);

  std::vector<std::string> endpoints_;
  Tls tls_;
  size_t current_ = 0;
  uint64_t cluster_ = 0;  // Of the first reply.
  std::vector<std::shared_ptr<Http>> idle_;
  std::unique_ptr<BlockingPool> pool_;
};

}  // namespace weft::etcd
