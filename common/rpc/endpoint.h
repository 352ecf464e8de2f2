#pragma once

#include "common/rpc/inbound.h"
#include "common/rpc/outbound.h"

namespace weft {

// Typed calls and handlers over one transport. Any node can both call and serve. A call is resent
// until it is answered or its time is up, and within one process a request runs once at a time.
class Endpoint : Pinned {
 public:
  Endpoint(Transport& transport, const LocalNode& self, Duration timeout);
  ~Endpoint();

  // The request is serialized before this returns.
  template <class Request, class Reply>
  Task<Result<Reply>> call(const Method<Request, Reply>& method, NodeId to, const Request& request,
                           CallOptions options = {}) {
    return parse_reply<Reply>(
        outbound_.call(method, to, request.SerializeAsString(), std::move(options)));
  }

  // The handler is Task<Result<Reply>>(Caller, Request).
  template <class Request, class Reply, class Handler>
  void serve(const Method<Request, Reply>& method, Handler handler) {
    inbound_.serve(method, [name = method.name, handler](Caller caller, std::string_view body) {
      return dispatch<Request>(name, &handler, std::move(caller), body);
    });
  }

  template <class Request, class Reply, class Service>
  void serve(const Method<Request, Reply>& method, Service* service,
             Task<Result<Reply>> (Service::*handler)(Caller, Request)) {
    serve(method, std::bind_front(handler, service));
  }

  // Starts answering peers. Call it once every handler is in place.
  void open() { inbound_.open(); }

  // Answers calls to this other id as well, each only once `may_reply` has ended.
  void answer_as(NodeId alias, std::function<Task<>()> may_reply) {
    inbound_.answer_as(alias, std::move(may_reply));
  }

  // Stops answering, so that a sync that follows covers all that was acknowledged.
  void close() { inbound_.close(); }

  void set_address(NodeId node, const Address& address) { outbound_.set_address(node, address); }
  void retire(NodeId node) { outbound_.retire(node); }
  void on_silence(std::function<void(NodeId)> hook) { outbound_.on_silence(std::move(hook)); }
  void observe(Outbound::Observer observer) { outbound_.observe(std::move(observer)); }

  [[nodiscard]] const LocalNode& self() const { return self_; }
  [[nodiscard]] Transport& transport() const { return transport_; }
  [[nodiscard]] Duration timeout() const { return outbound_.timeout(); }
  [[nodiscard]] MethodCounts calls_made() const { return counts_of(outbound_.meters()); }
  [[nodiscard]] MethodCounts calls_served() const { return counts_of(inbound_.meters()); }
  [[nodiscard]] const Inbound& inbound() const { return inbound_; }
  [[nodiscard]] const Outbound& outbound() const { return outbound_; }

 private:
  void receive(std::string_view messages);
  static MethodCounts counts_of(const metrics::Meters& meters);
  static Failure malformed_request(std::string_view method, const Caller& caller);

  template <class Reply>
  static Task<Result<Reply>> parse_reply(Task<Result<std::string>> call) {
    WEFT_CO_ASSIGN(const std::string body, co_await call);
    Reply reply;
    if (!reply.ParseFromString(body)) co_return fail(EBADMSG, "a reply is malformed");
    co_return reply;
  }

  template <class Request, class Handler>
  static Task<Result<std::string>> dispatch(std::string_view method, const Handler* handler,
                                            Caller caller, std::string_view body) {
    Request request;
    if (!request.ParseFromArray(body.data(), static_cast<int>(body.size()))) {
      co_return malformed_request(method, caller);
    }
    WEFT_CO_ASSIGN(const auto reply, co_await (*handler)(std::move(caller), std::move(request)));
    co_return reply.SerializeAsString();
  }

  Transport& transport_;
  LocalNode self_;
  Keyring keyring_;
  Outbound outbound_;
  Inbound inbound_;
};

}  // namespace weft
