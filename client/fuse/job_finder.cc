#include "client/fuse/job_finder.h"

#include "client/core/processes.h"

namespace weft::fuse {
namespace {

constexpr Duration patience = 250ms;

// Short, since a thread's id is used again.
constexpr Duration memory = 10s;

constexpr size_t max_remembered = 4096;
constexpr size_t max_running = 256;

}  // namespace

Task<std::optional<JobId>> JobFinder::job_of(Thread thread) {
  const auto known = searches_.find(thread);
  std::shared_ptr<Search> search = known == searches_.end() ? nullptr : known->second;
  if (!search || (search->job && now() - search->began > memory)) {
    if (thread.id <= 0 || running_ == max_running) co_return user_job(thread.uid);
    if (searches_.size() == max_remembered) searches_.clear();
    search = searches_[thread] = std::make_shared<Search>();
    spawn(run(thread, search));
  }
  const Instant limit = search->began + patience;
  if (!search->job && now() < limit) co_await search->waiters.wait_until(limit);
  co_return search->job;
}

Task<> JobFinder::run(Thread thread, std::shared_ptr<Search> search) {
  ++running_;
  const auto found = std::make_shared<JobId>();
  std::ignore = co_await pool_.run([thread, found] {
    *found = client::job_of(thread.id, thread.uid);
    return Status();
  });
  --running_;
  search->job = *found;
  search->waiters.wake_all();
}

}  // namespace weft::fuse
