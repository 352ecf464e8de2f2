#include "tools/doctor/observe/watch.h"

#include <bit>

#include "tools/cli/plural.h"
#include "tools/doctor/wording.h"
#include "tools/paths/control.h"
#include "tools/paths/extents.h"

namespace weft::doctor {
namespace {

using Kin = Members::Kin;

// Pauses vary around this, so that they cannot fall into step with a job's loop.
constexpr Duration mean_pause = 10ms;
static_assert(2 * mean_pause <= trace::Tap::interval);

constexpr Duration scan_interval = 1s;
constexpr Duration gpu_interval = 100ms;
constexpr size_t files_looked_up = 64;

Instant present() { return std::chrono::steady_clock::now(); }

trace::Record seen_from(const std::string& top, trace::Record record) {
  record.path = record.path.starts_with(top + "/") ? record.path.substr(top.size()) : "";
  return record;
}

// A written file may have been renamed or removed by now. Then its calls tell.
void look_up_files(Usage& usage) {
  const auto targets = std::ranges::count_if(
      usage.servers, [](const auto& server) { return server.second.calls.bytes >= mib; });
  for (FileUse* file : costliest(usage.files, files_looked_up)) {
    if (file->path.empty() || file->end < mib) continue;
    if (const Result<pb::PathInfo> info = path_info_of(file->path)) {
      file->stripes = extent_at(extents_of(*info), file->end - 1).stripe_count;
    } else {
      file->gone = true;
      if (targets == 1 && file->writes.count > 0) file->stripes = 1;
    }
  }
}

void look_up_directory(Usage& usage) {
  for (DirectoryUse* directory : costliest(usage.directories, 1)) {
    const pb::PathInfo info = path_info_of(directory->path).value_or(pb::PathInfo());
    directory->shards = info.partitions_size();
    directory->busy = std::ranges::any_of(info.partitions(), &pb::Partition::busy);
  }
}

}  // namespace

Result<std::unique_ptr<Watch>> Watch::begin(Members members,
                                            const std::vector<MountEntry>& mounts) {
  WEFT_ASSIGN(auto loop, EventLoop::create());
  std::unique_ptr<Watch> watch(new Watch(std::move(members), std::move(loop)));
  Status attached = fail(ENOENT, "this node has no Weft mount");
  for (const MountEntry& mount : mounts) {
    attached = watch->attach(mount);
    if (!attached) watch->failures_.push_back(cli::printable(attached.error().message()));
  }
  if (watch->mounts_.empty()) return fail(attached.error());

  watch->members_.scan();
  watch->began_ = present();
  watch->wall_offset_ =
      std::chrono::system_clock::now().time_since_epoch() - watch->began_.time_since_epoch();
  watch->sampler_.emplace(watch->members_, watch->began_);
  return watch;
}

// The trace comes first, so that no byte of the job's is taken for another's.
Status Watch::attach(const MountEntry& mount) {
  WEFT_ASSIGN(trace::Tap tap, trace::Tap::open(mount.path, {.calls = true}));
  const auto [cluster, is_new] = clusters_.try_emplace(mount.source);
  mounts_.push_back(
      {.path = mount.path, .top = mount.top, .cluster = &cluster->second, .tap = std::move(tap)});
  if (!is_new) return {};
  WEFT_ASSIGN(cluster->second.gauge, Gauge::open(*loop_, mount.path));
  return {};
}

Duration Watch::step() {
  sampler_->look();
  read_traces();
  sampler_->settle();
  if (present() >= next_scan_) scan();
  if (gpus_ && present() >= next_gpu_sample_) {
    gpus_->sample();
    next_gpu_sample_ = present() + gpu_interval;
  }
  return (mean_pause / 2) + Duration(jitter_() % mean_pause.count());
}

// A thread whose first request is never answered is in no record.
void Watch::scan() {
  const std::vector<pid_t> processes = members_.scan();
  for (const pid_t process : processes) {
    for (const pid_t thread : threads_of(process)) {
      if (sleeps_in_mount(thread)) sampler_->follow(thread);
    }
  }
  if (std::has_single_bit(++scans_) && !uses_libweft_) {
    uses_libweft_ = std::ranges::any_of(processes, has_loaded_libweft);
  }
  is_deserted_ = processes.empty();
  if (gpus_) gpus_->find(processes);
  next_scan_ = present() + scan_interval;
}

void Watch::read_traces() {
  for (Mount& mount : mounts_) {
    if (!mount.tap) continue;
    const Result<uint64_t> dropped = mount.tap->read([&](const trace::Record& record) {
      mount.top.empty() ? take(record, mount) : take(seen_from(mount.top, record), mount);
    });
    dropped_ += dropped.value_or(0);
    if (dropped) continue;
    failures_.push_back(cli::printable(mount.path + ": " + dropped.error().message()));
    mount.tap.reset();
  }
}

void Watch::take(const trace::Record& record, Mount& mount) {
  Tally& tally = mount.cluster->tally;
  const Kin kin = members_.kin_of(record);
  if (kin == Kin::foreign) return tally.add_foreign(record);
  if (record.kind == trace::Record::Kind::call) return tally.add(record, mount.path);

  const Instant ended(Duration(record.time_ns) + record.duration - wall_offset_);
  if (ended < began_ || ended > ended_) return;
  tally.add(record, mount.path);
  mount.waited += record.duration;
  if (kin == Kin::presumed) return sampler_->note_by_trace(record, ended);
  sampler_->note(record, ended);
  // libweft opens a file with one, and so does whoever asks whether it is a terminal.
  if (record.op == "ioctl" && std::has_single_bit(++ioctls_) && !uses_libweft_) {
    uses_libweft_ = has_loaded_libweft(static_cast<pid_t>(record.thread));
  }
}

Evidence Watch::finish() {
  ended_ = present();
  read_traces();
  Evidence evidence{.watched = ended_ - began_,
                    .waiting = sampler_->finish(ended_),
                    .uses_libweft = uses_libweft_};
  if (gpus_) evidence.gpus = gpus_->uses();

  const Mount& mount = *std::ranges::max_element(mounts_, {}, &Mount::waited);
  Cluster& cluster = *mount.cluster;
  if (cluster.gauge) evidence.cluster = cluster.gauge->read(cluster.tally.usage().job);
  read_traces();  // The calls that the servers have counted meanwhile.
  evidence.usage = cluster.tally.usage();
  evidence.cluster.mount = mount.path;
  evidence.cluster.has_cache = mount_stats_of(mount.path).value_or(pb::MountStats()).has_cache();
  // A look-up could wait a whole deadline for a silent server.
  if (evidence.cluster.troubles.empty()) {
    look_up_files(evidence.usage);
    look_up_directory(evidence.usage);
  }
  evidence.blind_spots = blind_spots(evidence);
  return evidence;
}

std::vector<std::string> Watch::blind_spots(const Evidence& evidence) const {
  std::vector<std::string> spots = failures_;
  if (uses_libweft_) {
    spots.emplace_back("The job has loaded libweft, whose reads and writes pass by the mount.");
  }
  if (dropped_ > 0) {
    spots.push_back(fmt::format("The mount dropped {}.", cli::counted(dropped_, "record")));
  }
  if (10 * sampler_->by_trace_alone() > std::max(evidence.waiting.total, evidence.watched / 10)) {
    spots.emplace_back(
        "Some threads ended at once, or are hidden. Only their time in the mount is counted.");
  }
  if (evidence.usage.deep.count > 0 && evidence.cluster.jobs.empty() &&
      evidence.cluster.troubles.empty()) {
    spots.emplace_back("Which other jobs use the servers. That takes the server key.");
  }
  return spots;
}

}  // namespace weft::doctor
