#pragma once

#include <array>

#include "client/fuse/job_finder.h"
#include "client/fuse/kernel_places.h"
#include "common/proto/inode.pb.h"

namespace weft::fuse {

// The name that each thread looked up last. The kernel's next request names only the inode.
class Sightings {
 public:
  // Says whether the thread has just found this inode, which has one name, under another.
  bool note(JobFinder::Thread thread, KernelPlaces::Place place, const pb::Inode& inode,
            bool traced);
  void forget(pid_t thread) { last_[slot_of(thread)] = {}; }

  // Null unless this thread has just found the inode.
  [[nodiscard]] const KernelPlaces::Place* place_of(InodeId inode, JobFinder::Thread thread,
                                                    bool traced) const;

 private:
  static constexpr size_t slots = 1024;
  static size_t slot_of(pid_t thread) { return thread % slots; }

  struct Sighting {
    JobFinder::Thread thread;
    InodeId inode{};
    bool is_directory = false;
    KernelPlaces::Place place;
  };

  std::array<Sighting, slots> last_{};
  std::array<Sighting, slots> earlier_files_{};  // While traced: those that a directory displaced.
};

}  // namespace weft::fuse
