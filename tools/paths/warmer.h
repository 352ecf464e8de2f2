#pragma once

#include <sys/stat.h>

#include <condition_variable>
#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <thread>
#include <vector>

#include "common/proto/control.pb.h"
#include "common/runtime/pinned.h"
#include "common/runtime/result.h"

namespace weft {

// Has the mounts that files are on bring them into their caches, in the order given and several
// parts at a time. No byte passes through this process or the page cache. Use it from one thread.
class Warmer : Pinned {
 public:
  struct Tally {
    uint64_t files = 0;
    uint64_t fetched_bytes = 0;
    uint64_t present_bytes = 0;
    uint64_t left_out_bytes = 0;
    uint64_t left_out_files = 0;  // In whole or in part.
    std::string first_left_out;
    uint64_t failed = 0;
  };

  // Both are called on any thread, one call at a time.
  struct Watcher {
    std::function<void(const Tally&)> progress;
    std::function<void(const std::string& what, const Error&)> failure;
  };

  Warmer(size_t jobs, Watcher watcher);
  ~Warmer() { finish(); }

  // A file, or the files below a directory in order of name. `origin` starts any complaint.
  void add(const std::string& path, const std::string& origin = "");
  void note_failure(const std::string& what, const Error& error);

  // Once a mount turns out to have no working cache, nothing more is tried.
  [[nodiscard]] bool given_up();

  Tally finish();

 private:
  struct File {
    std::string path;
    std::string origin;
    uint64_t number = 0;
    uint64_t since = 0;
    bool failed = false;
    bool left_out = false;
  };
  struct Part {
    std::shared_ptr<File> file;
    uint64_t offset = 0;
  };

  Result<uint64_t> start_on(const std::string& path, dev_t device);
  Status add_tree(const std::string& path, const std::string& origin, dev_t device);
  void add_file(const std::string& path, const std::string& origin, const struct stat& found);
  void work();
  void record(File& file, const Result<pb::WarmProgress>& result);
  void complain(const std::string& what, const Error& error);

  Watcher watcher_;
  std::map<dev_t, uint64_t> starts_;  // By the clock of each mount's cache.
  std::mutex mutex_;                  // Guards the rest, and the files' flags.
  std::condition_variable work_;
  std::condition_variable room_;
  std::deque<Part> parts_;
  Tally tally_;
  uint64_t first_left_out_ = UINT64_MAX;
  bool finishing_ = false;
  bool given_up_ = false;
  std::vector<std::thread> workers_;
};

}  // namespace weft
