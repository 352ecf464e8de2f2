#pragma once

#include <algorithm>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "tools/trace/record.h"

// All that was seen of one job. Its size does not grow with the length of the watch.
namespace weft::doctor {

struct Load {
  uint64_t count = 0;
  uint64_t bytes = 0;
  Duration time{};

  Load& operator+=(const Load& more) {
    count += more.count;
    bytes += more.bytes;
    time += more.time;
    return *this;
  }
};

// What the job's threads went through, summed over them all, except for `share`.
struct Waiting {
  double share = 0;       // Of the watch. See wait_share.h.
  double threads = 0;     // How many bore it side by side.
  Duration total{};       // With the way through the kernel, which the trace lacks.
  Duration starved{};     // The part of it in which a thread was ready, and had no core.
  Duration unanswered{};  // The part in requests that had yet to end.
  Load cached_reads;      // The part in reads that the page cache answered.
};

struct FileUse {
  std::string path;
  Load reads;
  Load writes;
  uint64_t end = 0;  // Of the furthest read or write.
  bool direct = false;
  bool gone = false;
  std::optional<uint64_t> stripes;  // Where `end` lies, if its layout was looked up.

  [[nodiscard]] Duration time() const { return reads.time + writes.time; }
};

struct DirectoryUse {
  std::string path;
  Load all;  // Of operations on its names, and on the first MiB of its files.
  uint64_t opens = 0;
  uint64_t changes = 0;  // Of its names.
  uint64_t turns = 0;    // Changes by one of this node's threads that came back after another's.
  std::vector<uint32_t> changers;  // The latest threads, the last one last.

  // These two are looked up.
  uint64_t shards = 0;
  bool busy = false;  // Its shard sees several nodes change it.

  [[nodiscard]] Duration time() const { return all.time; }
};

struct ServerUse {
  Load calls;
  Duration waited{};  // By the operations that waited longest for this one.
};

// The job's part of the traces of one cluster's mounts.
struct Usage {
  JobId job{};
  Load all;
  trace::Split split;
  Load reads;
  Load writes;
  Load tiny_reads;
  Load tiny_writes;
  Load deep;  // Reads and writes beyond a file's first MiB.
  uint64_t small_opens = 0;
  Duration stalled{};              // In operations that took seconds.
  Duration reads_beside_writes{};  // While another of its threads was writing.
  uint64_t read_calls = 0;
  uint64_t write_calls = 0;

  std::map<std::string, ServerUse> servers;  // Such as "target 3" or "shard 0".

  // The costliest.
  std::map<uint64_t, FileUse> files;                             // By inode.
  std::map<std::string, DirectoryUse, std::less<>> directories;  // By path from the mount's top.
};

// What the cluster did for everybody during the watch.
struct Surroundings {
  struct Target {
    uint64_t server = 0;
    uint64_t bytes = 0;
  };
  struct Job {
    uint64_t read_bytes = 0;
    uint64_t written_bytes = 0;
  };

  std::string mount;
  bool has_cache = false;
  std::vector<std::string> troubles;   // One for each service that is not up.
  std::map<uint32_t, Target> targets;  // Those that serve.
  uint64_t shards = 0;
  uint64_t clients = 0;
  uint64_t read_requests = 0;
  uint64_t write_requests = 0;
  bool sharing = true;
  uint32_t weight = 0;  // These two are the job's terms.
  uint64_t cap = 0;
  std::map<JobId, Job> jobs;  // Empty without the server key.
};

struct GpuUse {
  unsigned index = 0;
  double utilization = 0;  // From 0 to 1.
};

struct Evidence {
  Duration watched{};
  Waiting waiting;
  Usage usage;
  Surroundings cluster;
  std::vector<GpuUse> gpus;
  bool uses_libweft = false;
  std::vector<std::string> blind_spots;
};

inline std::string target_name(uint32_t id) { return "target " + std::to_string(id); }

// The `most` of these files or directories that took longest, and those first.
template <class Uses>
auto costliest(Uses& uses, size_t most) {
  std::vector<decltype(&uses.begin()->second)> found;
  found.reserve(uses.size());
  for (auto& [key, use] : uses) found.push_back(&use);
  std::ranges::sort(found, std::greater(), [](const auto* use) { return use->time(); });
  found.resize(std::min(most, found.size()));
  return found;
}

}  // namespace weft::doctor
