#pragma once

#include <unistd.h>

#include <array>
#include <climits>
#include <string>

namespace weft {

// This machine's, as "hostname" prints it.
inline std::string host_name() {
  std::array<char, HOST_NAME_MAX + 1> name{};
  return ::gethostname(name.data(), name.size() - 1) == 0 ? name.data() : "";
}

}  // namespace weft
