#include "client/fuse/sightings.h"

#include <sys/stat.h>

namespace weft::fuse {

bool Sightings::note(JobFinder::Thread thread, KernelPlaces::Place place, const pb::Inode& inode,
                     bool traced) {
  Sighting& seen = last_[slot_of(thread.id)];
  Sighting last =
      std::exchange(seen, {thread, InodeId{inode.id()}, S_ISDIR(inode.mode()), std::move(place)});
  const bool moved = inode.links() == 1 && last.thread.id == thread.id &&
                     last.inode == seen.inode && last.place != seen.place;
  // A link looks up its file, and then the directories of the new name.
  if (seen.is_directory && !last.is_directory && traced) {
    earlier_files_[slot_of(thread.id)] = std::move(last);
  }
  return moved;
}

// Threads share slots, ids are used again, and a trace must not show another user's name for a
// file.
const KernelPlaces::Place* Sightings::place_of(InodeId inode, JobFinder::Thread thread,
                                               bool traced) const {
  const Sighting& last = last_[slot_of(thread.id)];
  const Sighting& seen = last.is_directory && last.inode != inode && traced
                             ? earlier_files_[slot_of(thread.id)]
                             : last;
  return seen.thread == thread && seen.inode == inode ? &seen.place : nullptr;
}

}  // namespace weft::fuse
