#pragma once

#include <string>
#include <vector>

#include "common/fabric/transport.h"
#include "common/proto/control.pb.h"

// A cluster's coordinators, each as "host:port", in order of id.
namespace weft {

inline std::vector<std::string> coordinators_of(const pb::MountInfo& mount) {
  std::vector<std::string> all{mount.coordinator()};
  all.insert(all.end(), mount.other_coordinators().begin(), mount.other_coordinators().end());
  return all;
}

inline Result<std::vector<Address>> resolve_all(Transport& transport,
                                                const std::vector<std::string>& coordinators) {
  std::vector<Address> addresses;
  for (const std::string& coordinator : coordinators) {
    WEFT_ASSIGN(addresses.emplace_back(), transport.resolve(coordinator));
  }
  return addresses;
}

}  // namespace weft
