#include "meta/etcd/gateway.h"

#include <fcntl.h>

namespace weft::etcd {
namespace {

// A frozen member must not use up a lease.
constexpr Duration quick_timeout = 700ms;
constexpr Duration slow_timeout = 2s;

}  // namespace

Result<std::unique_ptr<Gateway>> Gateway::open(EventLoop& loop, std::vector<std::string> endpoints,
                                               Tls tls, size_t threads) {
  WEFT_ASSERT(!endpoints.empty());
  for (const std::string& file : {tls.ca, tls.cert, tls.key}) {
    if (!file.empty() && !Descriptor(::open(file.c_str(), O_RDONLY | O_CLOEXEC))) {
      return fail_errno(fmt::format("cannot read {}, for TLS with etcd", file));
    }
  }
  std::unique_ptr<Gateway> gateway(new Gateway(std::move(endpoints), std::move(tls)));
  WEFT_ASSIGN(gateway->idle_.emplace_back(), Http::create(gateway->tls_));
  WEFT_ASSIGN(gateway->pool_, BlockingPool::create(loop, threads));
  return gateway;
}

Task<Result<Reply>> Gateway::call(Request request) {
  const size_t member = current_;
  Result<Reply> reply = co_await call_member(member, std::move(request));
  if (reply) co_return reply;
  if (current_ == member) current_ = (member + 1) % members();
  co_return fail(reply.error().code, "etcd at {}: {}", endpoints_[member], reply.error().message());
}

Task<Result<Reply>> Gateway::call_member(size_t member, Request request) {
  if (idle_.empty()) {
    WEFT_CO_ASSIGN(auto made, Http::create(tls_));
    idle_.push_back(std::move(made));
  }
  const std::shared_ptr<Http> http = std::move(idle_.back());
  idle_.pop_back();

  const auto reply = std::make_shared<Reply>();
  const std::string url = endpoints_[member] + request.path;
  const Status status =
      co_await pool_->run([http, reply, url, sent = std::move(request)] -> Status {
        WEFT_ASSIGN(const Http::Response response,
                    http->post(url, sent.body, sent.slow ? slow_timeout : quick_timeout));
        WEFT_ASSIGN(*reply, parse_reply(response.status, response.body));
        return {};
      });
  idle_.push_back(http);
  WEFT_CO_TRY(status);

  if (cluster_ == 0) cluster_ = reply->cluster;
  if (reply->cluster != cluster_) {
    co_return fail(EXDEV, "it belongs to another etcd cluster than the one that answered first");
  }
  co_return std::move(*reply);
}

}  // namespace weft::etcd
