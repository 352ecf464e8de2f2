#include "meta/admin/clients.h"

#include "common/proto/client_methods.h"
#include "common/proto/figures_methods.h"
#include "common/runtime/log.h"

namespace weft::meta {
namespace {

constexpr size_t page_size = 32 * kib;

// The client may be dead, which is why it is evicted.
constexpr Duration note_timeout = 500ms;

// Far longer than healthy servers take. The eviction goes on after it.
constexpr Duration evict_patience = 10s;

constexpr Duration longest_figures_patience = 5s;

// No client can make the reply too large for the others.
constexpr size_t max_figures_size = (max_body_size / max_clients_per_request) - 16;

Task<Result<pb::ClientList>> list_clients(Shard* shard, Caller /*caller*/,
                                          pb::ListClientsRequest request) {
  const std::map<SessionId, Session>& sessions = shard->sessions.all();
  std::map<SessionId, size_t> locks = shard->file_locks.counts();
  pb::ClientList list;
  size_t size = 0;
  auto next = sessions.lower_bound(SessionId{request.from_session()});
  for (; next != sessions.end() && size < page_size; ++next) {
    const auto& [id, session] = *next;
    pb::ClientList::Client& client = *list.add_clients();
    client.set_session(raw(id));
    client.set_host_name(session.record.host_name());
    client.set_pid(session.record.pid());
    client.set_mount_point(session.record.mount_point());
    client.set_key_name(session.record.key_name());
    *client.mutable_opened() = session.record.opened();
    client.set_silent_ms(session.silent_for / 1ms);
    client.set_open_files(session.open_files);
    client.set_locks(locks[id]);
    client.set_ending(session.ending);
    size += client.ByteSizeLong();
  }
  if (next != sessions.end()) list.set_next(raw(next->first));
  co_return list;
}

Task<Result<pb::Empty>> evict(Shard* shard, Caller /*caller*/, pb::EndSessionRequest request) {
  const SessionId id{request.session()};
  std::optional<NodeId> node;
  if (const auto session = shard->sessions.live(id)) {
    node = (*session)->node();
    log::warning("evicting {} (pid {})", name_of(*node), (*session)->record.pid());
  }
  // The session ends first, so that safety never depends on the client's answer.
  TaskGroup eviction;
  eviction.start(shard->sessions.evict(id, std::min(now() + evict_patience, shard->deadline())));
  if (node) {
    std::ignore = co_await shard->cluster.endpoint().call(method::note_eviction, *node, request,
                                                          {.timeout = note_timeout});
  }
  WEFT_CO_TRY(co_await eviction.join());
  co_return pb::Empty();
}

Task<Result<pb::Figures>> figures_of(Shard* shard, SessionId id, Duration patience) {
  WEFT_CO_ASSIGN(const Session* session, shard->sessions.live(id));
  WEFT_CO_ASSIGN(pb::Figures figures,
                 co_await shard->cluster.endpoint().call(method::figures, session->node(), {},
                                                         {.timeout = patience}));
  if (figures.ByteSizeLong() > max_figures_size) co_return fail(EMSGSIZE);
  co_return figures;
}

Task<Status> note_answer(Task<Result<pb::Figures>> question, pb::ClientFigures::Answer* answer) {
  if (Result<pb::Figures> figures = co_await question) {
    *answer->mutable_figures() = *std::move(figures);
  } else {
    answer->set_error(figures.error().code);
  }
  co_return {};
}

Task<Result<pb::ClientFigures>> client_figures(Shard* shard, Caller /*caller*/,
                                               pb::ClientFiguresRequest request) {
  if (request.sessions_size() > max_clients_per_request) {
    co_return fail(EINVAL, "a request may name at most {} clients", max_clients_per_request);
  }
  const Duration patience =
      std::min<Duration>(request.patience_ms() * 1ms, longest_figures_patience);
  pb::ClientFigures reply;
  TaskGroup questions;
  for (const uint64_t session : request.sessions()) {
    questions.start(
        note_answer(figures_of(shard, SessionId{session}, patience), reply.add_answers()));
  }
  WEFT_CO_TRY(co_await questions.join());
  co_return reply;
}

}  // namespace

void serve_client_list(Shard* shard, Endpoint& endpoint) {
  endpoint.serve(method::list_clients, std::bind_front(list_clients, shard));
  endpoint.serve(method::evict, std::bind_front(evict, shard));
  endpoint.serve(method::client_figures, std::bind_front(client_figures, shard));
}

}  // namespace weft::meta
