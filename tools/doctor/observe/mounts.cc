#include "tools/doctor/observe/mounts.h"

#include <map>
#include <set>

#include "tools/cluster/survey.h"

namespace weft::doctor {

Result<std::vector<MountEntry>> find_mounts(const std::optional<std::string>& place) {
  std::optional<std::string> source;
  if (place) {
    WEFT_ASSIGN(const Contact contact, contact_named_by({.operands = {*place}}));
    source = mount_source(contact.cluster);
  }
  WEFT_ASSIGN(const std::vector<MountEntry> entries, all_mounts());
  std::map<std::string, MountEntry> uppermost;
  for (const MountEntry& entry : entries) uppermost[entry.path] = entry;
  std::vector<MountEntry> mounts;
  for (const auto& [path, entry] : uppermost) {
    if (is_weft(entry) && (!source || entry.source == *source)) mounts.push_back(entry);
  }
  std::ranges::sort(mounts, {}, [](const MountEntry& mount) {
    return std::pair<size_t, std::string_view>(mount.top.size(), mount.path);
  });
  std::set<std::string> devices;
  std::erase_if(mounts,
                [&](const MountEntry& mount) { return !devices.insert(mount.device).second; });
  return mounts;
}

}  // namespace weft::doctor
