#pragma once

#include <set>

#include "client/api/job.h"
#include "client/api/mover.h"
#include "client/api/worker.h"
#include "common/runtime/blocking_pool.h"

namespace weft::api {

// Runs this process's jobs for one cluster, on a thread of its own. It has no session and no cache,
// so at a deadline it can close its endpoint, and go on with what was under way on a new one.
class Engine : Pinned {
 public:
  Engine(Contact contact, std::unique_ptr<Worker> worker)
      : contact_(std::move(contact)), worker_(std::move(worker)) {}

  // These three are for any thread but the engine's.
  void submit(std::shared_ptr<Job> job);
  void detach(const Memory* memory);
  void stop();

  // Closing a file blocks. If an engine's thread drops the last copy of the result, that engine's
  // pool closes it.
  static FileRef closing_aside(FileRef file);

 private:
  using JobRef = std::shared_ptr<Job>;

  Task<> run(JobRef job);
  Task<Status> attempt(JobRef job);
  Task<Status> await_publication(Job& job);
  Task<Status> connect(uint64_t map_version);
  Task<Status> move_bytes(Job& job);
  Task<Status> carry(Job* job, Transfer transfer, Semaphore::Permit permit);
  Task<Status> carry_to_target(Job& job, const Transfer& transfer);
  Task<> give_up();
  void start_again();
  Task<> close(FileRef file);

  template <class Call>
  Task<Status> block_on(Call call);

  Contact contact_;
  std::unique_ptr<Worker> worker_;

  // The thread's alone.
  std::unique_ptr<BlockingPool> pool_;
  std::unique_ptr<Mover> mover_;
  std::set<JobRef> jobs_;
  std::map<NodeId, Error> silent_;  // Those that the next start_again() is about.
  client::Shunned shunned_;
  std::map<GroupId, Instant> failing_since_;
  bool restarting_ = false;
};

}  // namespace weft::api
