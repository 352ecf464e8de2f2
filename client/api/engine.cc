#include "client/api/engine.h"

#include "common/layout/data_ref.h"

namespace weft::api {
namespace {

// How far a job is planned ahead, which is how it reaches the targets of later stripes.
constexpr size_t transfers_per_job = 512;
constexpr size_t transfers_per_turn = 64;

// For publishing, closing and new grants, which wait on a mount.
constexpr size_t pool_threads = 4;

// Servers that fell silent together reach their deadlines within this, and cost one deadline.
constexpr Duration grace = 200ms;
constexpr Duration longest_pause = 100ms;

thread_local Engine* engine_here = nullptr;

// It publishes once, on the thread of the first to wait, so a task that is started again can wait
// for the same outcome.
std::shared_future<Status> publication_of(Job& job, Status moved) {
  auto publish = [kept = job.file(), receipts = job.take_receipts(),
                  outcome = std::move(moved)] mutable -> Status {
    const FileRef file = std::move(kept);
    for (const pb::Receipt& receipt : receipts) WEFT_TRY(file->publish(receipt));
    return outcome;
  };
  return std::async(std::launch::deferred, std::move(publish));
}

}  // namespace

void Engine::submit(std::shared_ptr<Job> job) {
  worker_->post([this, submitted = std::move(job)] {
    engine_here = this;
    submitted->started = now();
    submitted->serial = random_u64() | 1;
    jobs_.insert(submitted);
    spawn(run(submitted));
  });
}

void Engine::detach(const Memory* memory) {
  // The call dies once it has been made or dropped, and never with the tasks at a deadline.
  std::promise<void> made;
  const std::future<void> gone = made.get_future();
  worker_->post([this, memory, promise = std::move(made)] {
    if (mover_) mover_->detach(memory);
  });
  gone.wait();
}

void Engine::stop() {
  worker_->stop([this] {
    mover_.reset();
    pool_.reset();
    jobs_.clear();
  });
}

FileRef Engine::closing_aside(FileRef file) {
  OpenFile* const open = file.get();
  return {open, [kept = std::move(file)](OpenFile* /*open*/) mutable {
            FileRef last = std::move(kept);
            if (engine_here == nullptr) return;
            engine_here->worker_->post([closed = std::move(last)] mutable {
              spawn(engine_here->close(std::move(closed)));
            });
          }};
}

// The call owns all that it uses, since its task may be destroyed meanwhile.
template <class Call>
Task<Status> Engine::block_on(Call call) {
  if (!pool_) {
    WEFT_CO_ASSIGN(pool_, BlockingPool::create(worker_->loop(), pool_threads));
  }
  // The pool keeps its function a while, and the file in it should be free to close by then.
  co_return co_await pool_->run([once = std::optional(std::move(call))] mutable {
    return (*std::exchange(once, std::nullopt))();
  });
}

Task<> Engine::close(FileRef file) {
  std::ignore = co_await block_on([last = std::move(file)] { return Status(); });
}

Task<> Engine::run(JobRef job) {
  Status status = co_await attempt(job);
  for (const Instant since = now(); !job->finished() && job->grant && is_outdated(status);) {
    if (now() - since >= contact_.deadline) {
      status = fail(EIO, "the file does not stop changing: {}", status.error().message());
      break;
    }
    job->rewind();
    job->serial = random_u64() | 1;
    co_await sleep_for(std::min((now() - since) / 4, longest_pause));
    const auto grant = std::make_shared<Result<pb::Grant>>();
    status = co_await block_on(
        [grant, file = job->file(), direction = job->direction(), plan = job->write_plan()] {
          *grant = file->grant(direction, plan);
          return Status();
        });
    if (!status) break;
    job->grant = std::move(*grant);
    status = co_await attempt(job);
  }
  job->finish(status);
  jobs_.erase(job);
}

// Gives what concerns the whole job. A request's own failure stays with it.
Task<Status> Engine::attempt(JobRef job) {
  if (job->publication.valid()) co_return co_await await_publication(*job);
  if (!job->grant) co_return fail(job->grant.error());
  if (job->grant->inode().content() == pb::Inode::OBJECT) {
    co_return fail(EIO, R"(the file's bytes are lost; see "weft fsck")");
  }
  WEFT_CO_TRY(co_await connect(job->grant->map_version()));
  const Status moved = co_await move_bytes(*job);
  if (job->finished() || job->direction() == Direction::read) co_return moved;
  job->publication = publication_of(*job, moved);
  co_return co_await await_publication(*job);
}

Task<Status> Engine::await_publication(Job& job) {
  Status status = co_await block_on([outcome = job.publication] { return outcome.get(); });
  job.publication = {};
  co_return status;
}

Task<Status> Engine::connect(uint64_t map_version) {
  if (!mover_) {
    WEFT_CO_ASSIGN(auto node, Node::open(worker_->loop(), contact_));
    mover_ = std::make_unique<Mover>(worker_->loop(), std::move(node), contact_.deadline);
  }
  co_return co_await mover_->cluster().catch_up(map_version);
}

Task<Status> Engine::move_bytes(Job& job) {
  Planner planner(job.grant->inode(), job.direction(), job.begin());
  Semaphore window(transfers_per_job);
  TaskGroup transfers;
  for (size_t count = 1; auto transfer = planner.next(); ++count) {
    transfers.start(carry(&job, std::move(*transfer), co_await window.acquire()));
    if (count % transfers_per_turn == 0) co_await yield();
  }
  co_return co_await transfers.join();
}

Task<Status> Engine::carry(Job* job, Transfer transfer, Semaphore::Permit permit) {
  const Semaphore::Permit held = std::move(permit);
  const pb::Inode& inode = job->grant->inode();
  const Status status =
      co_await (inode.content() == pb::Inode::INLINE ? mover_->read_inline(inode, transfer)
                                                     : carry_to_target(*job, transfer));
  if (status.failed_with(EBADMSG) && transfer.segments.size() > 1) {
    // A corrupt block fails only the requests that need it.
    TaskGroup halves;
    for (Transfer& half : halves_of(transfer)) halves.start(carry(job, std::move(half), {}));
    co_return co_await halves.join();
  }
  job->note(transfer, status);
  co_return is_outdated(status) ? status : Status();
}

Task<Status> Engine::carry_to_target(Job& job, const Transfer& transfer) {
  ClusterView& cluster = mover_->cluster();
  if (!cluster.map().primary_of(transfer.group) && job.needs(transfer)) {
    WEFT_CO_TRY(co_await cluster.refresh());
  }
  WEFT_CO_ASSIGN(const TargetId target, cluster.map().primary_of(transfer.group));
  WEFT_CO_ASSIGN(const NodeId server, cluster.map().node_of(target));
  if (job.silent.contains(server)) co_return fail(job.silent.at(server));

  const Semaphore::Permit permit = co_await mover_->admit(target, transfer);
  if (!job.needs(transfer)) co_return {};
  const auto failing = failing_since_.find(transfer.group);
  const Instant since = failing == failing_since_.end() ? now() : failing->second;
  Status status;
  if (job.direction() == Direction::read) {
    client::ReadAttempts attempts(cluster, shunned_, contact_.deadline,
                                  data_ref(job.grant->inode(), transfer.group, cluster.map()),
                                  transfer.runs.front().offset);
    attempts.began_at(since);
    status = co_await mover_->read(*job.grant, transfer, attempts);
  } else if (const auto reply = co_await mover_->write(*job.grant, transfer, job.serial)) {
    job.note(*reply);
  } else {
    status = fail(reply.error());
  }
  if (!status.failed_with(ETIMEDOUT)) {
    failing_since_.erase(transfer.group);
    co_return status;
  }
  // Before the deadline, it only turns to another copy.
  failing_since_.emplace(transfer.group, since);
  if (now() - since >= contact_.deadline) silent_.emplace(server, status.error());
  co_await give_up();
  co_return status;
}

// The server may yet reach the caller's memory, so this never ends: its request fails only once the
// endpoint is closed and the job has been started again.
Task<> Engine::give_up() {
  if (!std::exchange(restarting_, true)) {
    co_await sleep_for(grace);
    worker_->post([this] { start_again(); });
  }
  co_await std::suspend_always();
}

// A job that has not yet waited for a whole deadline asks the silent servers again.
void Engine::start_again() {
  mover_.reset();
  for (const JobRef& job : jobs_) {
    if (now() - job->started < contact_.deadline) continue;
    job->silent.insert(silent_.begin(), silent_.end());
  }
  silent_.clear();
  restarting_ = false;
  for (const JobRef& job : std::set(jobs_)) spawn(run(job));
}

}  // namespace weft::api
