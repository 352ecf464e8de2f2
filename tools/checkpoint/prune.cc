#include "tools/checkpoint/prune.h"

namespace weft::checkpoint {
namespace {

// Removing a step starts with moving its manifest to such a name in the run's state. That ends the
// checkpoint at one stroke, and leaves the list of what is ours to remove.
constexpr std::string_view doomed_prefix = "pruning-";

// What is left in a directory is someone else's.
Status unless_gone_or_used(Status removed) {
  if (removed || is_absent(removed.error()) || removed.failed_with(ENOTEMPTY)) return {};
  return removed;
}

class Pruner {
 public:
  Pruner(const Run& run, std::optional<Fresh> fresh, const Watcher& watch, Pruning& report)
      : run_(run), fresh_(fresh), watch_(watch), report_(report) {}

  Status apply_policy() {
    WEFT_ASSIGN(const Descriptor turn, run_.lock_for_prune());
    WEFT_ASSIGN(const Directory state, run_.state());
    WEFT_ASSIGN(const std::vector<std::string> names, state.names());
    for (const std::string& name : names) {
      if (!name.starts_with(doomed_prefix)) continue;
      note("finish", state.path_of(name), finish_removal(state, name));
    }

    WEFT_ASSIGN(Policy policy, run_.policy());
    if (policy.keep == 0 && policy.archive_every == 0) return {};
    WEFT_ASSIGN(std::vector<Candidate> candidates, survey_and_archive(policy));
    WEFT_ASSIGN(policy, run_.policy());  // Archiving may have taken hours.
    for (const uint64_t step : choose(std::move(candidates), policy)) {
      if (note("prune", run_.path_of(step), remove(state, step))) report_.pruned.push_back(step);
    }
    return {};
  }

 private:
  template <class T>
  bool note(std::string_view verb, const std::string& path, const Result<T>& result) {
    if (result) return true;
    report_.problems.push_back(
        fmt::format("cannot {} {}: {}", verb, path, result.error().message()));
    return false;
  }

  // In order of step.
  Result<std::vector<Candidate>> survey_and_archive(Policy policy) {
    WEFT_ASSIGN(const std::vector<uint64_t> steps, run_.steps());
    std::vector<Candidate> candidates;
    for (const uint64_t step : steps) {
      const Result<Checkpoint> found = run_.find(step);
      if (found ? found->is_copy() : found.failed_with(ENOENT)) continue;
      const Status whole = found ? found->check(Depth::quick, watch_) : fail(found.error());
      if (!note("rely on", run_.path_of(step), whole)) continue;

      Candidate candidate{.step = step, .number = found->manifest.number};
      if (policy.wants_archived(candidate.number)) {
        const Result<bool> sent = archive(*found);
        candidate.archived = note("archive", run_.path_of(step), sent);
        if (sent.value_or(false)) report_.archived.push_back(step);
      }
      candidates.push_back(candidate);
    }
    return candidates;
  }

  // It is marked now as well, in case it is removed by hand.
  Result<bool> archive(const Checkpoint& due) const {
    WEFT_ASSIGN(const bool sent, due.archive(watch_));
    if (sent) WEFT_TRY(run_.mark_archived(due.manifest.step));
    return sent;
  }

  // Nothing goes until the newest of those that stay has been read in full, and found right.
  std::vector<uint64_t> choose(std::vector<Candidate> candidates, Policy policy) {
    for (;; candidates.pop_back()) {
      std::vector<uint64_t> steps = steps_to_prune(candidates, policy);
      if (fresh_) std::erase(steps, fresh_->step);
      if (steps.empty()) return steps;
      const uint64_t newest = candidates.back().step;
      if ((fresh_ && fresh_->step == newest && fresh_->was_read) ||
          note("rely on", run_.path_of(newest), run_.find_whole(newest, Depth::full, watch_))) {
        return steps;
      }
    }
  }

  Status remove(const Directory& state, uint64_t step) const {
    // The commit of a step that stays may have been killed between its rename and its sync.
    WEFT_TRY(run_.directory().sync());
    WEFT_ASSIGN(const Checkpoint old, run_.find(step));
    if (old.is_copy()) return fail(EBUSY, "it was replaced meanwhile");
    WEFT_ASSIGN(const bool archived, old.had_object(manifest_name));
    if (archived) WEFT_TRY(run_.mark_archived(step));
    const std::string name = fmt::format("{}{}", doomed_prefix, old.manifest.inode);
    WEFT_TRY(old.directory.move(manifest_name, state, name));
    WEFT_TRY(state.sync());
    return finish_removal(state, name);
  }

  Status finish_removal(const Directory& state, const std::string& name) const {
    WEFT_ASSIGN(const std::string text, state.read(name, max_manifest_size));
    WEFT_ASSIGN(Manifest manifest, decode(text));
    Result<Directory> directory = run_.directory().enter(name_of_step(manifest.step));
    if (!directory && !is_absent(directory.error())) return fail(directory.error());
    // After a kill, the directory may have been committed anew, or have got its manifest back.
    if (directory && directory->inode() == manifest.inode) {
      const Result<struct stat> revived = directory->status(manifest_name);
      if (revived.failed_with(ENOENT)) {
        WEFT_TRY(remove_content({*std::move(directory), std::move(manifest)}));
      } else {
        WEFT_TRY(revived);
      }
    }
    return state.remove(name);
  }

  Status remove_content(const Checkpoint& old) const {
    const std::vector<Entry>& entries = old.manifest.entries;
    WEFT_TRY(in_parallel(entries.size(), [&](size_t index) {
      return entries[index].is_directory ? Status() : remove_if_ours(old, entries[index]);
    }));
    for (size_t left = entries.size(); left > 0; --left) {
      if (entries[left - 1].is_directory) WEFT_TRY(remove_if_ours(old, entries[left - 1]));
    }
    WEFT_TRY(old.directory.sync());
    return unless_gone_or_used(run_.directory().remove(name_of_step(old.manifest.step), true));
  }

  Status remove_if_ours(const Checkpoint& old, const Entry& entry) const {
    const Result<struct stat> found = old.directory.status(entry.path);
    if (!found) return unless_gone_or_used(fail(found.error()));
    if (found->st_ino != entry.inode) return {};
    if (!entry.is_directory) {
      const Status same = old.check_file(entry, Depth::quick, watch_);
      if (same.failed_with(damaged)) return {};
      WEFT_TRY(same);
    }
    return unless_gone_or_used(old.directory.remove(entry.path, entry.is_directory));
  }

  const Run& run_;
  std::optional<Fresh> fresh_;
  const Watcher& watch_;
  Pruning& report_;
};

}  // namespace

Pruning prune(const Run& run, std::optional<Fresh> fresh, const Watcher& watch) {
  Pruning report;
  if (const Status done = Pruner(run, fresh, watch, report).apply_policy(); !done) {
    report.problems.push_back("cannot apply the policy: " + done.error().message());
  }
  return report;
}

}  // namespace weft::checkpoint
