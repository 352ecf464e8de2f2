#include "tools/top/client_poll.h"

#include <algorithm>

#include "common/proto/client_methods.h"
#include "common/proto/figures_methods.h"

namespace weft::top {
namespace {

constexpr Duration shard_timeout = 2s;
constexpr Duration late_patience = 1s;

// A roster is also read again as soon as the shard's count of sessions changes.
constexpr Duration roster_life = 30s;

}  // namespace

void ClientPoll::ask_through(ShardId shard, uint64_t sessions) {
  Relay& relay = relays_[shard];
  relay.answered = true;
  if (!std::exchange(relay.asking_prompt, true)) spawn(ask_prompt(shard, sessions));
}

bool ClientPoll::busy() const {
  return std::ranges::any_of(relays_, [](const auto& item) {
    const Relay& relay = item.second;
    return relay.answered && (relay.asking_prompt || relay.second_chances > 0);
  });
}

Task<> ClientPoll::ask_prompt(ShardId shard, uint64_t sessions) {
  Relay& relay = relays_.at(shard);
  const bool current = relay.listed_at_count == sessions && now() - relay.listed_at < roster_life;
  if (current || co_await list(shard, sessions)) {
    if (!std::exchange(relay.asking_late, true)) spawn(ask_late(shard));
    co_await ask_all(shard, false);
  }
  relay.asking_prompt = false;
  progress_.wake_all();
}

Task<> ClientPoll::ask_late(ShardId shard) {
  co_await ask_all(shard, true);
  relays_.at(shard).asking_late = false;
}

Task<Status> ClientPoll::list(ShardId shard, uint64_t sessions) {
  std::vector<pb::ClientList::Client> listed;
  for (pb::ListClientsRequest request;;) {
    WEFT_CO_ASSIGN(const auto page, co_await cluster_.call(method::list_clients, shard, request,
                                                           {.timeout = shard_timeout}));
    listed.insert(listed.end(), page.clients().begin(), page.clients().end());
    if (page.next() <= request.from_session()) break;
    request.set_from_session(page.next());
  }
  Relay& relay = relays_.at(shard);
  relay.roster.clear();
  for (pb::ClientList::Client& about : listed) {
    if (about.ending()) continue;
    const SessionId session{about.session()};
    relay.roster.insert(session);
    clients_[session].seen.about = std::move(about);
  }
  relay.listed_at_count = sessions;
  relay.listed_at = now();
  co_return {};
}

Task<> ClientPoll::ask_all(ShardId shard, bool late) {
  const uint64_t round = round_;
  Semaphore room(batches_at_once);
  TaskGroup batches;
  while (true) {
    Semaphore::Permit permit = co_await room.acquire();
    std::vector<SessionId> batch = claim(shard, late, round);
    if (batch.empty()) break;
    batches.start(ask_batch(shard, std::move(batch), late, std::move(permit)));
  }
  std::ignore = co_await batches.join();  // The clients of a batch that failed show as silent.
}

std::vector<SessionId> ClientPoll::claim(ShardId shard, bool late, uint64_t round) {
  std::vector<SessionId> batch;
  for (const SessionId session : relays_.at(shard).roster) {
    Client& client = clients_.at(session);
    if (client.asking || client.late != late || client.asked_in_round >= round) continue;
    client.asking = true;
    client.asked_in_round = round_;
    batch.push_back(session);
    if (batch.size() == max_clients_per_request) break;
  }
  return batch;
}

// A client that has just fallen silent delays its batch, and so the batches behind that. So a
// prompt batch gets only a part of the frame's time, and those who miss it are asked again out of
// the way.
Task<Status> ClientPoll::ask_batch(ShardId shard, std::vector<SessionId> batch, bool late,
                                   Semaphore::Permit /*permit*/) {
  if (late) co_return co_await ask(shard, std::move(batch), late_patience);
  WEFT_CO_TRY(co_await ask(shard, batch, patience_ / 4));
  std::erase_if(batch, [this](SessionId session) { return !clients_.at(session).late; });
  if (batch.empty()) co_return {};
  for (const SessionId session : batch) clients_.at(session).asking = true;
  ++relays_.at(shard).second_chances;
  spawn(ask_again(shard, std::move(batch)));
  co_return {};
}

Task<> ClientPoll::ask_again(ShardId shard, std::vector<SessionId> batch) {
  std::ignore = co_await ask(shard, std::move(batch), patience_);
  --relays_.at(shard).second_chances;
  progress_.wake_all();
}

Task<Status> ClientPoll::ask(ShardId shard, std::vector<SessionId> batch, Duration patience) {
  pb::ClientFiguresRequest request;
  for (const SessionId session : batch) request.add_sessions(raw(session));
  request.set_patience_ms(patience / 1ms);
  const auto reply = co_await cluster_.call(method::client_figures, shard, request,
                                            {.timeout = patience + shard_timeout});
  for (const SessionId session : batch) clients_.at(session).asking = false;
  WEFT_CO_TRY(reply);
  if (reply->answers_size() != request.sessions_size()) co_return fail(EPROTO);
  for (int i = 0; i < reply->answers_size(); ++i) note(shard, batch[i], reply->answers(i));
  co_return {};
}

void ClientPoll::note(ShardId shard, SessionId session, const pb::ClientFigures::Answer& answer) {
  Client& client = clients_.at(session);
  client.late = answer.error() == ETIMEDOUT;
  client.seen.answered |= answer.has_figures() || answer.error() == ENOSYS;
  if (answer.has_figures()) client.seen.figures = answer.figures();
  if (answer.error() != EKEYEXPIRED) return;
  // Another session may have taken its place in the count, on every shard.
  relays_.at(shard).roster.erase(session);
  for (auto& [other, relay] : relays_) relay.listed_at_count.reset();
}

std::map<SessionId, Snapshot::Client> ClientPoll::take() {
  // A silent shard's roster would keep clients that have left, so it counts only if all are silent.
  const bool any_answered = std::ranges::any_of(relays_, [](const auto& item) {
    return item.second.answered && !item.second.roster.empty();
  });
  const auto is_listed = [this](SessionId session, bool by_answering_shard) {
    return std::ranges::any_of(relays_, [=](const auto& item) {
      return (item.second.answered || !by_answering_shard) && item.second.roster.contains(session);
    });
  };
  std::erase_if(clients_, [&](const auto& item) {
    return !item.second.asking && !is_listed(item.first, false);
  });

  std::map<SessionId, Snapshot::Client> taken;
  for (auto& [session, client] : clients_) {
    Snapshot::Client seen = std::exchange(client.seen, {.about = client.seen.about});
    if (is_listed(session, any_answered)) taken.emplace(session, std::move(seen));
  }
  for (auto& [shard, relay] : relays_) relay.answered = false;
  return taken;
}

}  // namespace weft::top
