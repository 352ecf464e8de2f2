#include "tools/cluster/client_list.h"

#include "common/proto/client_methods.h"

namespace weft {
namespace {

using BySession = std::map<uint64_t, ListedClient>;

constexpr Duration list_timeout = 5s;

// Past a shard's own patience, and a fail-over.
constexpr Duration evict_timeout = 20s;

void merge(const ListedClient& seen, BySession& clients) {
  const auto [place, is_new] = clients.try_emplace(seen.session(), seen);
  if (is_new) return;
  ListedClient& client = place->second;
  client.set_locks(client.locks() + seen.locks());
  client.set_ending(client.ending() || seen.ending());
  if (seen.opened().seconds() < client.opened().seconds()) *client.mutable_opened() = seen.opened();
  if (seen.silent_ms() < client.silent_ms()) {
    client.set_silent_ms(seen.silent_ms());
    client.set_open_files(seen.open_files());
  }
}

Task<Status> ask(ClusterView* cluster, ShardId shard, BySession* clients) {
  for (pb::ListClientsRequest request;;) {
    WEFT_CO_ASSIGN(const auto page, co_await cluster->call(method::list_clients, shard, request,
                                                           {.timeout = list_timeout}));
    for (const ListedClient& client : page.clients()) merge(client, *clients);
    if (!page.has_next()) co_return {};
    if (page.next() <= request.from_session()) co_return fail(EPROTO, "its list does not advance");
    request.set_from_session(page.next());
  }
}

Task<Status> ask_or_note(ClusterView* cluster, ShardId shard, BySession* clients,
                         std::map<ShardId, Error>* unanswered) {
  const Status asked = co_await ask(cluster, shard, clients);
  if (!asked) unanswered->emplace(shard, asked.error());
  co_return asked;
}

}  // namespace

Task<Result<ClientList>> list_clients(ClusterView* cluster) {
  WEFT_CO_TRY(co_await cluster->refresh(list_timeout));
  ClientList list;
  BySession clients;
  TaskGroup shards;
  for (uint32_t shard = 0; shard < cluster->map().shard_count(); ++shard) {
    shards.start(ask_or_note(cluster, ShardId{shard}, &clients, &list.unanswered));
  }
  const Status asked = co_await shards.join();
  if (list.unanswered.size() == cluster->map().shard_count()) WEFT_CO_TRY(asked);

  list.clients.reserve(clients.size());
  for (auto& [session, client] : clients) list.clients.push_back(std::move(client));
  std::ranges::sort(list.clients, {}, [](const ListedClient& client) {
    return std::tuple<std::string_view, std::string_view, uint32_t, uint64_t>(
        client.host_name(), client.mount_point(), client.pid(), client.session());
  });
  co_return list;
}

Task<Status> evict_clients(ClusterView* cluster, std::vector<ListedClient> clients) {
  TaskGroup evictions;
  for (const ListedClient& client : clients) {
    pb::EndSessionRequest request;
    request.set_session(client.session());
    for (uint32_t shard = 0; shard < cluster->map().shard_count(); ++shard) {
      evictions.start(status_of(
          cluster->call(method::evict, ShardId{shard}, request, {.timeout = evict_timeout})));
    }
  }
  co_return co_await evictions.join();
}

std::string session_text(const ListedClient& client) {
  return fmt::format("{:016x}", client.session());
}

Duration age_of(const ListedClient& client) {
  const int64_t present = std::chrono::system_clock::now().time_since_epoch() / 1s;
  return std::chrono::seconds(present - std::clamp<int64_t>(client.opened().seconds(), 0, present));
}

cli::Json::Object client_json(const ListedClient& client) {
  const auto or_null = [](const std::string& text) {
    return text.empty() ? cli::Json() : cli::Json(text);
  };
  return {{"session", session_text(client)},
          {"host", client.host_name()},
          {"pid", client.pid()},
          {"mount_point", or_null(client.mount_point())},
          {"key", or_null(client.key_name())},
          {"age_seconds", age_of(client) / 1s},
          {"silent_seconds", client.silent_ms() / 1000},
          {"open_files", client.open_files()},
          {"locks", client.locks()},
          {"ending", client.ending()}};
}

}  // namespace weft
