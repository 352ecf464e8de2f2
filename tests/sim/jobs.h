#pragma once

#include "tests/sim/cluster.h"

namespace weft::sim {

// Jobs that use files through any of several clients, and compare all that they read with a model.
// Each has a file, or its own part of a shared one, and takes one step at a time: open, read,
// change, perhaps sync, close. No step may fail.
class Jobs : Pinned {
 public:
  explicit Jobs(Cluster& cluster);

  // Lets simulated time pass, with the jobs at work.
  void run_for(Duration duration);

  // Says whether each job took a further step, and ended it, within the time.
  bool finish(Duration limit);

  // Starts one more step of each job, for a power cut to fall into.
  void start_steps();

  // A few bytes that some job has stored, or none.
  std::string some_bytes();

  // After a power cut of the storage servers: a sync that succeeds must not have lost anything.
  void check_syncs_are_honest();

  // After a power cut of everything, through a new client.
  void check_synced_bytes_survive();

  [[nodiscard]] const std::vector<std::string>& problems() const { return problems_; }

 private:
  struct Job {
    Name name;
    InodeId inode{};
    uint64_t base = 0;     // Where its part of the file starts.
    bool sharing = false;  // Then it only writes, and its part has a fixed size.
    std::string content;
    std::string synced;         // As of the last sync,
    std::vector<bool> touched;  // and which of those bytes may have changed since.
    bool busy = false;
    uint64_t steps = 0;
    Instant due;
  };

  void start_due();
  Task<> step(Job* job, client::Client* client);
  Task<Status> use_file(Job& job, client::Client& client);
  Task<Status> change(Job& job, client::FileRef file);
  Task<Status> change_name(Job& job, client::Client& client);
  static Task<Result<InodeId>> create(client::Client* client, Name name, bool striped);
  static Status compare(const Job& job, const std::string& file);
  static void touch(Job& job, uint64_t offset, uint64_t end);
  void report(const Job& job, const Status& status);

  Cluster& cluster_;
  SeededRandom random_;
  std::vector<Mount*> mounts_;
  std::vector<InodeId> directories_;
  std::deque<Job> jobs_;
  std::vector<std::string> problems_;
};

}  // namespace weft::sim
