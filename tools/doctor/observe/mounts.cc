#include "tools/doctor/observe/mounts.h"

#include <charconv>
#include <fstream>
#include <set>

#include "tools/cluster/survey.h"

namespace weft::doctor {
namespace {

struct Binding {
  std::string device;
  std::string top;
};

// The kernel writes a space as \040.
std::string unescaped(std::string_view field) {
  std::string text;
  for (size_t at = 0; at < field.size(); ++at) {
    int byte = static_cast<unsigned char>(field[at]);
    if (byte == '\\' && at + 3 < field.size()) {
      std::from_chars(&field[at + 1], &field[at + 1] + 3, byte, 8);
      at += 3;
    }
    text += static_cast<char>(byte);
  }
  return text;
}

// By mount point, of the uppermost there.
std::map<std::string, Binding> read_bindings() {
  std::map<std::string, Binding> bindings;
  std::ifstream table("/proc/self/mountinfo");
  for (std::string line; std::getline(table, line);) {
    const std::vector<std::string> fields = cli::split(line, ' ');
    if (fields.size() < 5) continue;
    bindings[unescaped(fields[4])] = {.device = fields[2],
                                      .top = fields[3] == "/" ? "" : unescaped(fields[3])};
  }
  return bindings;
}

}  // namespace

Result<std::vector<SeenMount>> find_mounts(const std::optional<std::string>& place) {
  std::optional<std::string> source;
  if (place) {
    WEFT_ASSIGN(const Contact contact, contact_named_by({.operands = {*place}}));
    source = mount_source(contact.cluster);
  }
  WEFT_ASSIGN(const std::vector<MountEntry> entries, weft_mounts());
  std::map<std::string, Binding> bindings = read_bindings();
  std::vector<SeenMount> mounts;
  for (const MountEntry& entry : entries) {
    if (!source || entry.source == *source) mounts.push_back({entry, bindings[entry.path].top});
  }
  std::ranges::sort(mounts, {}, [](const SeenMount& mount) {
    return std::pair<size_t, std::string_view>(mount.top.size(), mount.path);
  });
  std::set<std::string> devices;
  std::erase_if(mounts, [&](const SeenMount& mount) {
    return !devices.insert(bindings[mount.path].device).second;
  });
  return mounts;
}

}  // namespace weft::doctor
