#pragma once

#include <map>
#include <memory>
#include <vector>

#include "client/fuse/job_finder.h"
#include "client/fuse/trace/backlog.h"
#include "client/fuse/trace/span.h"
#include "common/rpc/endpoint.h"

namespace weft::fuse {

// A mount's trace: its readers, and the operations that are running. It is on while it has readers,
// each of which is known by the handle that it reads through.
class Tracer : Pinned {
 public:
  using Thread = JobFinder::Thread;

  // Users who see only their own operations may take half, so they cannot keep root out.
  static constexpr size_t max_readers = 8;

  Tracer(Endpoint& endpoint, JobFinder& jobs) : endpoint_(endpoint), jobs_(jobs) {}
  ~Tracer() { endpoint_.observe(nullptr); }

  [[nodiscard]] bool is_on() const { return !readers_.empty(); }

  // The reader sees the operations of that user, or else everybody's.
  Status add_reader(uint64_t handle, std::optional<uint32_t> user, control::TraceWish wish);
  void remove_reader(uint64_t handle);
  [[nodiscard]] bool is_reader(uint64_t handle) const { return readers_.contains(handle); }
  Task<Result<Backlog::Page>> read(uint64_t handle);

  // The rest is for while it is on, except that a span may end at any time.

  // Makes the operation the running coroutine's cause. Null if no reader wants its record.
  std::unique_ptr<Span> begin(Thread thread, Instant time);
  void end(std::unique_ptr<Span> span);

  // Who last used a file, and through which handle. It remembers some thousands of files.
  struct Use {
    InodeId file{};
    uint64_t handle = 0;
    Thread thread;
  };
  void note_use(Use use) { use_of(use.file) = use; }
  [[nodiscard]] const Use* last_use(InodeId file);

 private:
  struct Reader {
    std::optional<uint32_t> user;
    uint32_t least_luck = 0;
    bool calls = false;
    Backlog backlog;

    [[nodiscard]] bool wants(std::optional<uint32_t> owner, uint32_t luck) const {
      return luck >= least_luck && (!user || user == owner);
    }
  };

  struct Origin {
    uint64_t serial = 0;
    Thread thread;
  };

  struct KnownJob {
    Thread thread;
    JobId job{};  // 0 while it is being found.
    Instant until;
  };

  // In each of these, a newer entry takes the place of an older one.
  struct Tables {
    std::array<Use, 4096> uses;
    std::array<Origin, 4096> origins;
    std::array<KnownJob, 1024> jobs;
  };

  Use& use_of(InodeId file);
  JobId job_of(Thread thread, Instant time);
  Task<> find_job(Thread thread);
  void observe(const CallReport& call);
  std::optional<Thread> origin_of(const CallReport& call);
  void record(const CallReport& call, std::optional<Thread> origin);
  void set_times(Instant began, Instant ended, const WaitSplit& split,
                 control::TraceEntry& entry) const;

  Endpoint& endpoint_;
  JobFinder& jobs_;
  std::map<uint64_t, Reader> readers_;
  std::unique_ptr<Tables> tables_;  // From the first trace on.
  Link running_;
  std::vector<std::unique_ptr<Span>> spare_;
  uint64_t serial_ = 0;
  Duration wall_offset_{};  // Fixed while the trace is on, so that its times never jump.
};

}  // namespace weft::fuse
