#include "tools/tier/stores.h"

namespace weft::tier {

Stores::~Stores() {
  const std::scoped_lock lock(mutex_);
  stopping_ = true;
  for (const Connection& connection : connections_) connection.client->cancel();
}

Task<Status> Stores::run(const pb::ObjectStore& store, Work work) {
  s3::Overrides to{.endpoint = store.endpoint(),
                   .region = store.region(),
                   .profile = store.profile(),
                   .anonymous = store.anonymous()};
  Status status =
      co_await pool_->run(std::bind_front(&Stores::run_here, this, std::move(to), std::move(work)));
  if (status.failed_with(EACCES)) status.error().code = EKEYREJECTED;
  co_return status;
}

// An old client's credentials may have expired, and a new one reads the files again.
Status Stores::run_here(const s3::Overrides& to, const Work& work) {
  for (bool fresh = false;; fresh = true) {
    WEFT_ASSIGN(const auto connection, take(to, fresh));
    const bool was_used = std::exchange(connection->used, true);
    const uint64_t retries = connection->client->retries();
    Status status = work(*connection->client);
    tally_.retries += connection->client->retries() - retries;
    give_back(connection, !status.failed_with(EACCES));
    if (!status.failed_with(EACCES) || !was_used) return status;
  }
}

Result<Stores::Connections::iterator> Stores::take(const s3::Overrides& to, bool fresh) {
  const std::scoped_lock lock(mutex_);
  if (stopping_) return fail(ESHUTDOWN, "the server is stopping");
  const auto fits = [&to](const Connection& one) { return !one.busy && one.to == to; };
  if (const auto idle = std::ranges::find_if(connections_, fits);
      idle != connections_.end() && !fresh) {
    idle->busy = true;
    return idle;
  }
  // A store that keeps refusing is then given up in about half the deadline.
  const s3::Options options{.overrides = to, .max_backoff = deadline_ / 10, .stall = deadline_ / 2};
  WEFT_ASSIGN(auto client, s3::Client::create(options));
  return connections_.insert(connections_.end(), {.to = to, .client = std::move(client)});
}

void Stores::give_back(Connections::iterator connection, bool keep) {
  const std::scoped_lock lock(mutex_);
  connection->busy = false;
  connections_.splice(connections_.end(), connections_, connection);
  if (!keep) {
    connections_.erase(connection);
  } else if (connections_.size() > most_idle_) {
    connections_.erase(std::ranges::find(connections_, false, &Connection::busy));
  }
}

}  // namespace weft::tier
