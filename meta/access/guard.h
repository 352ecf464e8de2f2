#pragma once

#include "common/proto/migration.pb.h"
#include "common/proto/quota.pb.h"
#include "meta/access/limits.h"
#include "meta/ops/ops.h"

namespace weft::meta {

// Holds one request to the limits of its caller's key, and fits the reply to them. Each request
// that a client key may send has an overload here, so a new one does not compile without its rule.
class Guard {
 public:
  Guard(Shard& shard, const Caller& caller, const MethodInfo& method)
      : shard_(shard), key_(*caller.key), session_(caller.session), method_(method.id) {}

  [[nodiscard]] Status check_session(SessionId session) const;
  [[nodiscard]] SessionId session() const { return session_; }

  // These concern the caller's own session.
  static Task<Status> vet(pb::Empty* request);
  static Task<Status> vet(pb::OpenSessionRequest* request);
  static Task<Status> vet(pb::HeartbeatRequest* request);
  static Task<Status> vet(pb::AbandonMigrationRequest* request);

  Task<Status> vet(pb::EndSessionRequest* request) const;
  Task<Status> vet(pb::ReclaimRequest* request) const;
  Task<Status> vet(pb::Hold* request) const;
  Task<Status> vet(pb::FileLock* request) const;
  Task<Status> vet(pb::LookupRequest* request) const;
  Task<Status> vet(pb::InodeRequest* request) const;
  Task<Status> vet(pb::ListRequest* request) const;
  Task<Status> vet(pb::CreateRequest* request) const;
  Task<Status> vet(pb::RemoveRequest* request) const;
  Task<Status> vet(pb::LinkRequest* request) const;
  Task<Status> vet(pb::RenameRequest* request) const;
  Task<Status> vet(pb::SetAttributesRequest* request) const;
  Task<Status> vet(pb::SetXattrRequest* request) const;
  Task<Status> vet(pb::SetLayoutRequest* request) const;
  Task<Status> vet(pb::PublishRequest* request) const;
  Task<Status> vet(pb::StartMigrationRequest* request) const;
  Task<Status> vet(pb::FinishMigrationRequest* request) const;
  Task<Status> vet(pb::SealRequest* request) const;
  Task<Status> vet(pb::AccountRequest* request) const;

  template <class Reply>
  void fit(Reply& reply) const {
    if constexpr (requires { reply.facts_size(); }) {
      for (pb::Facts& facts : *reply.mutable_facts()) fit(facts);
    } else if constexpr (requires { reply.facts(); }) {
      fit(*reply.mutable_facts());
    }
  }
  void fit(pb::Facts& facts) const;
  void fit(pb::OpenSessionReply& reply) const;
  void fit(pb::StartMigrationReply& reply) const;

 private:
  // Gives the inode, unless it is gone, which the handler will say, or the key does not care.
  using Found = Task<Result<std::optional<pb::Inode>>>;
  [[nodiscard]] Found need(uint64_t inode, Want want) const;
  [[nodiscard]] Task<Status> need_name(ShardId at, uint64_t directory, std::string name) const;

  Shard& shard_;
  const KeyHolder& key_;
  SessionId session_;
  uint16_t method_;
};

template <class Reply, class Request, class Handler>
Answer<Reply> run_guarded(Guard guard, const Handler* handler, Caller caller, Request request) {
  WEFT_CO_TRY(guard.check_session(guard.session()));
  WEFT_CO_TRY(co_await guard.vet(&request));
  WEFT_CO_ASSIGN(Reply reply, co_await (*handler)(std::move(caller), std::move(request)));
  guard.fit(reply);
  co_return reply;
}

// How every method for clients is served. A key without limits pays one branch.
template <class Request, class Reply, class Handler>
void serve_guarded(Shard* shard, const Method<Request, Reply>& method, Handler handler) {
  shard->cluster.endpoint().serve(
      method, [shard, method, handler](Caller caller, Request request) -> Answer<Reply> {
        if (!is_limited(caller.rights())) return handler(std::move(caller), std::move(request));
        const Guard guard(*shard, caller, method);
        return run_guarded<Reply>(guard, &handler, std::move(caller), std::move(request));
      });
}

}  // namespace weft::meta
