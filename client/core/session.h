#pragma once

#include <functional>
#include <map>
#include <vector>

#include "common/cluster/cluster_view.h"
#include "common/config/settings.h"
#include "common/proto/meta_methods.h"

namespace weft::client {

// How a client tells shards which process it is, so that a new mount can end a dead one's session.
struct Process {
  std::string host;
  uint32_t pid = 0;
  std::function<bool(uint32_t pid)> is_running;  // For pids of the same host.
  std::string host_name = {};                    // These two are for "weft clients".
  std::string mount_point = {};
};

// The client's standing with the shards: one id, and a heartbeat to each shard that it uses.
class Session : Pinned {
 public:
  struct Hooks {
    // The shard's leases are void. Drop them, and tell it what is open and locked.
    std::function<Task<Status>(ShardId)> reclaim;
    // All that the session held is gone, and a new one has begun.
    std::function<void()> lost;
    std::function<size_t()> open_files = nullptr;
  };

  Session(ClusterView& cluster, const Settings& settings, Process process, Hooks hooks);

  [[nodiscard]] SessionId id() const { return id_; }
  uint64_t new_token() { return ++last_token_; }

  // The epoch whose leases the client may keep, or 0; and until when it may rely on them.
  [[nodiscard]] uint64_t epoch(ShardId shard) const;
  [[nodiscard]] Instant leases_end(ShardId shard) const;

  // Calls a shard, under a new session if the old one turns out to have ended.
  template <class Request, class Reply>
  Task<Result<Reply>> call(Method<Request, Reply> method, ShardId shard, Request request) {
    for (int attempt = 0; attempt < max_attempts; ++attempt) {
      if (!is_open(shard)) WEFT_CO_TRY(co_await open(shard));
      const SessionId session = id_;
      bool sent_twice = false;
      auto reply = co_await cluster_.call(method, shard, request,
                                          {.session = session, .sent_twice = &sent_twice});
      if (!reply.failed_with(EKEYEXPIRED)) co_return reply;
      lose(session);
      if (sent_twice) break;  // It may have run, and its stored reply went with the session.
    }
    co_return fail(ETIMEDOUT, "the session with shard {} ended during {}", raw(shard), method.name);
  }

  // For use within the reclaim hook, while the shard takes no other calls from us.
  Task<Result<pb::ReclaimReply>> reclaim(ShardId shard, pb::ReclaimRequest request);

  // Returns once the shard knows this session.
  Task<Status> open(ShardId shard);

  // Gives a hold back with one of the next heartbeats. Without an inode: all holds of the token.
  void release(InodeId inode, uint64_t token, bool miscounted = false);

  // A peer has said that the session is over.
  void lose(SessionId session);

  // Ends the session in good order.
  Task<> close();

 private:
  static constexpr int max_attempts = 3;

  struct Link {
    bool known = false;  // The shard has this session.
    bool open = false;   // And has been told what it holds.
    uint64_t epoch = 0;
    Instant leases_end;
    Duration interval{};
    std::vector<pb::Hold> released;
    Error trouble;
    WaitQueue opened;
    WaitQueue hurry;
  };

  [[nodiscard]] bool is_open(ShardId shard) const;
  Task<> keep_alive(ShardId shard);
  Task<Status> introduce(ShardId shard, Link& link);
  Task<Status> beat(ShardId shard, Link& link);
  Task<Status> leave(ShardId shard, const Link& link);
  Task<Status> end(ShardId shard, SessionId session);

  ClusterView& cluster_;
  const Settings& settings_;
  Process process_;
  Hooks hooks_;
  SessionId id_;
  uint64_t last_token_ = 0;
  bool closed_ = false;
  std::map<ShardId, Link> links_;
};

}  // namespace weft::client
