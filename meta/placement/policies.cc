#include "meta/placement/policies.h"

#include <array>

#include "common/runtime/printable.h"
#include "meta/placement/data/free_space.h"
#include "meta/placement/data/least_of_two.h"
#include "meta/placement/data/random.h"
#include "meta/placement/data/round_robin.h"
#include "meta/placement/directories/hash.h"
#include "meta/placement/directories/least_loaded.h"
#include "meta/placement/directories/parent.h"
#include "meta/placement/directories/round_robin.h"

namespace weft::meta {
namespace {

// Directories store these names, so one that has been released must stay.
constexpr std::array for_data{policy::round_robin, policy::seeded_random, policy::free_space,
                              policy::least_of_two};
constexpr std::array for_directories{policy::shards_in_turn, policy::by_hash, policy::with_parent,
                                     policy::least_loaded};

constexpr size_t longest_quote = 64;

template <class Policy>
Result<const Policy*> find_named(std::span<const Policy> all, std::string_view name,
                                 std::string_view kind) {
  const auto found = name.empty() ? all.begin() : std::ranges::find(all, name, &Policy::name);
  if (found != all.end()) return &*found;
  std::string known;
  for (const Policy& each : all) known.append(known.empty() ? "" : ", ").append(each.name);
  return fail(EINVAL, R"("{}" is not a {} policy; there are {})",
              printable(name.substr(0, longest_quote)), kind, known);
}

}  // namespace

std::span<const DataPolicy> data_policies() { return for_data; }
std::span<const DirectoryPolicy> directory_policies() { return for_directories; }

Result<const DataPolicy*> data_policy(std::string_view name) {
  return find_named(data_policies(), name, "data");
}

Result<const DirectoryPolicy*> directory_policy(std::string_view name) {
  return find_named(directory_policies(), name, "directory");
}

Status check_placement(const pb::Placement& placement) {
  WEFT_TRY(data_policy(placement.data()));
  WEFT_TRY(directory_policy(placement.directories()));
  const uint32_t split = placement.split_entries();
  if (split != 0 && split != never_split &&
      (split < least_split_entries || split > most_split_entries)) {
    return fail(EINVAL, "a directory splits at {} to {} names, and not at {}", least_split_entries,
                most_split_entries, split);
  }
  return {};
}

// Not by MergeFrom, which would pile up fields that this version does not know.
void amend(pb::Placement& placement, const pb::Placement& change) {
  if (change.has_data()) placement.set_data(change.data());
  if (change.has_seed()) placement.set_seed(change.seed());
  if (change.has_directories()) placement.set_directories(change.directories());
  if (change.has_split_entries()) placement.set_split_entries(change.split_entries());
}

}  // namespace weft::meta
