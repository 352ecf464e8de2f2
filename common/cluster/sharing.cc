#include "common/cluster/sharing.h"

#include <algorithm>
#include <map>

namespace weft {
namespace {

using Terms = pb::Sharing::Terms;

uint32_t number_in(JobId job) { return static_cast<uint32_t>(raw(job)); }
bool is_slurms(JobId job) { return job == slurm_job(number_in(job)); }
bool is_a_users(JobId job) { return job == user_job(number_in(job)); }

}  // namespace

std::string name_of(JobId job) {
  if (is_slurms(job)) return fmt::format("slurm:{}", number_in(job));
  if (is_a_users(job)) return fmt::format("user:{}", number_in(job));
  return job == background_job ? "background" : "unknown";
}

Terms terms_of(const pb::Sharing& sharing, JobId job) {
  const auto found = std::ranges::find(sharing.terms(), raw(job), &Terms::job);
  if (found != sharing.terms().end()) return *found;
  Terms terms;
  terms.set_job(raw(job));
  terms.set_weight(default_weight);
  return terms;
}

Result<pb::Sharing> with_change(pb::Sharing sharing, const pb::SetSharingRequest& change) {
  if (change.has_off()) sharing.set_off(change.off());
  if (!change.has_weight() && !change.has_cap()) return sharing;

  const JobId job{change.job()};
  if (!is_slurms(job) && !is_a_users(job)) {
    return fail(EINVAL, "only a Slurm job or a user has a weight and a cap");
  }
  Terms terms = terms_of(sharing, job);
  if (change.has_weight()) terms.set_weight(change.weight());
  if (change.has_cap()) terms.set_cap(change.cap());
  if (terms.weight() < 1 || terms.weight() > max_weight) {
    return fail(EINVAL, "a weight is from 1 to {}, not {}", max_weight, terms.weight());
  }
  if (terms.cap() != 0 && terms.cap() < least_cap) {
    return fail(EINVAL, "a cap is at least {} KiB a second, or 0 for none", least_cap / kib);
  }

  std::map<uint64_t, Terms> all;
  for (const Terms& old : sharing.terms()) all[old.job()] = old;
  all[terms.job()] = terms;
  if (terms.weight() == default_weight && terms.cap() == 0) all.erase(terms.job());
  if (std::cmp_greater(all.size(), max_jobs_with_terms)) {
    return fail(ENOSPC, "{} jobs have a weight or a cap already; reset those that have ended",
                max_jobs_with_terms);
  }
  sharing.clear_terms();
  for (const auto& [id, kept] : all) *sharing.add_terms() = kept;
  return sharing;
}

}  // namespace weft
