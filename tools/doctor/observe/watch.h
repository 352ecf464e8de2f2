#pragma once

#include <random>

#include "tools/doctor/observe/gauge.h"
#include "tools/doctor/observe/gpu_meter.h"
#include "tools/doctor/observe/mounts.h"
#include "tools/doctor/observe/sampler.h"
#include "tools/doctor/tally.h"
#include "tools/trace/tap.h"

namespace weft::doctor {

// Gathers the evidence about one job, from when it is made until finish().
class Watch : Pinned {
 public:
  // Fails if none of the mounts can be traced.
  static Result<std::unique_ptr<Watch>> begin(Members members,
                                              const std::vector<MountEntry>& mounts);

  // Gives how long to pause before the next.
  Duration step();

  // Whether the job had no process left, when that was last looked at.
  [[nodiscard]] bool is_deserted() const { return is_deserted_; }

  // Of several clusters, the diagnosis is about the one that the job waited for longest.
  Evidence finish();

 private:
  struct Cluster {
    Tally tally;
    std::optional<Gauge> gauge;
  };
  struct Mount {
    std::string path;
    std::string top;
    Cluster* cluster = nullptr;
    std::optional<trace::Tap> tap;  // Until it fails.
    Duration waited{};
  };

  Watch(Members members, std::unique_ptr<EventLoop> loop)
      : members_(std::move(members)), loop_(std::move(loop)) {}

  Status attach(const MountEntry& mount);
  void scan();
  void read_traces();
  void take(const trace::Record& record, Mount& mount);
  [[nodiscard]] std::vector<std::string> blind_spots(const Evidence& evidence) const;

  Members members_;
  std::unique_ptr<EventLoop> loop_;
  std::map<std::string, Cluster> clusters_;
  std::vector<Mount> mounts_;
  std::unique_ptr<GpuMeter> gpus_ = GpuMeter::open();
  std::optional<Sampler> sampler_;

  Instant began_;
  Instant ended_ = Instant::max();
  Duration wall_offset_{};
  Instant next_scan_;
  Instant next_gpu_sample_;
  std::minstd_rand jitter_;
  uint64_t scans_ = 0;
  uint64_t ioctls_ = 0;
  uint64_t dropped_ = 0;
  bool is_deserted_ = false;
  bool uses_libweft_ = false;
  std::vector<std::string> failures_;
};

}  // namespace weft::doctor
