#pragma once

#include <atomic>
#include <list>

#include "common/proto/inode.pb.h"
#include "common/runtime/blocking_pool.h"
#include "server/object/client.h"

namespace weft::tier {

// Since the process started. Any thread may count and read.
struct Tally {
  std::atomic<uint64_t> written_bytes = 0;
  std::atomic<uint64_t> read_bytes = 0;
  std::atomic<uint64_t> retries = 0;
  std::atomic<uint64_t> failures = 0;
};

// Blocking S3 clients on threads of their own, for the coroutines of one reactor.
class Stores : Pinned {
 public:
  Stores(std::unique_ptr<BlockingPool> pool, size_t threads, Duration deadline, Tally& tally)
      : most_idle_(threads), deadline_(deadline), tally_(tally), pool_(std::move(pool)) {}

  // Cuts short the calls that have begun.
  ~Stores();

  // `call` takes an s3::Client, gives a result, and owns all that it uses. The client's EACCES
  // becomes EKEYREJECTED, since it is the servers who are refused, and not the user.
  template <class Call>
  Task<std::invoke_result_t<Call, s3::Client&>> ask(pb::ObjectStore store, Call call) {
    const auto result = std::make_shared<std::invoke_result_t<Call, s3::Client&>>();
    WEFT_CO_TRY(co_await run(store, [result, call](s3::Client& client) -> Status {
      *result = call(client);
      return *result ? Status() : fail(result->error());
    }));
    co_return std::move(*result);
  }

 private:
  using Work = std::function<Status(s3::Client&)>;

  struct Connection {
    s3::Overrides to;
    std::unique_ptr<s3::Client> client;
    bool busy = true;
    bool used = false;
  };
  using Connections = std::list<Connection>;

  Task<Status> run(const pb::ObjectStore& store, Work work);
  Status run_here(const s3::Overrides& to, const Work& work);
  Result<Connections::iterator> take(const s3::Overrides& to, bool fresh);
  void give_back(Connections::iterator connection, bool keep);

  size_t most_idle_;
  Duration deadline_;
  Tally& tally_;
  std::mutex mutex_;         // Guards the next two.
  Connections connections_;  // The least recently used first.
  bool stopping_ = false;
  std::unique_ptr<BlockingPool> pool_;  // Its threads end before the rest dies.
};

}  // namespace weft::tier
