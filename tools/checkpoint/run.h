#pragma once

#include <map>

#include "tools/checkpoint/directory.h"
#include "tools/checkpoint/manifest.h"
#include "tools/checkpoint/retention.h"

namespace weft::checkpoint {

enum class Depth : uint8_t {
  quick,  // Reads only the files whose mtime is not the manifest's.
  full,   // Reads all, and takes a file that cannot be read for damaged.
};

// A step with a sound manifest. It is whole if check() passes.
struct Checkpoint {
  Directory directory;
  Manifest manifest;

  [[nodiscard]] bool is_copy() const { return directory.inode() != manifest.inode; }
  Status check(Depth depth, const Watcher& watch) const;
  Status check_file(const Entry& entry, Depth depth, const Watcher& watch) const;

  // Whether the object tier has all of it, under its present names.
  [[nodiscard]] bool is_archived() const;

  // Whether the file was archived, whatever has become of it since. This asks no store.
  Result<bool> had_object(const std::string& below) const;

  // The manifest goes last, so a bucket that has it has the rest. Gives whether any was missing.
  Result<bool> archive(const Watcher& watch) const;
};

// Tells a step that is no checkpoint, or a damaged one, from a failure to find that out.
inline bool is_not_whole(const Error& error) {
  return error.code == ENOENT || error.code == damaged;
}

// A directory of steps. Looking at it takes no lock, changes nothing, and needs no Weft mount.
class Run {
 public:
  static Result<Run> open(const std::string& path);

  [[nodiscard]] const Directory& directory() const { return directory_; }
  [[nodiscard]] std::string path_of(uint64_t step) const;

  // Whatever is named as a step, in rising order.
  Result<std::vector<uint64_t>> steps() const;

  // ENOENT says that nothing was committed as this step. No cause names the step.
  Result<Checkpoint> find(uint64_t step) const;
  Result<Checkpoint> find_whole(uint64_t step, Depth depth, const Watcher& watch) const;

  struct Latest {
    std::optional<Checkpoint> checkpoint;
    std::map<uint64_t, Error> passed_over;  // Later steps, which are not whole.
  };
  // It fails rather than pass over a step that it cannot judge.
  Result<Latest> latest(Depth depth, const Watcher& watch) const;

  // The hidden directory of the run's own files, which is made if need be.
  Result<Directory> state() const;

  // EEXIST says that the step's name is taken, or that its keys are: the tier would replace the
  // objects of files that have been removed.
  Status check_free(uint64_t step) const;
  Status mark_archived(uint64_t step) const;

  // Each lasts as long as its descriptor. A commit does not wait for a long archiving.
  Result<Descriptor> lock_for_commit() const { return lock("commit"); }
  Result<Descriptor> lock_for_prune() const { return lock("prune"); }

  // Setting either needs the commit lock.
  Result<Policy> policy() const;
  Status set_policy(Policy policy) const;
  Result<uint64_t> commit_count() const;
  Status set_commit_count(uint64_t count) const;

 private:
  explicit Run(Directory directory) : directory_(std::move(directory)) {}

  Result<Descriptor> lock(std::string_view purpose) const;
  Result<std::vector<uint64_t>> read_fields(std::string_view name,
                                            const std::vector<std::string_view>& keys) const;

  Directory directory_;
};

}  // namespace weft::checkpoint
