#pragma once

#include <string>
#include <vector>

#include "common/config/config.h"

namespace weft {

// This machine's addresses in the config's `networks`, which reactors take in turn. If it has none
// there, it uses the one that reaches the coordinator.
class Interfaces {
 public:
  static Result<Interfaces> of(const Config& config);

  [[nodiscard]] size_t count() const { return hosts_.size(); }

  // Where the reactor with this turn listens, given the config's `listen` for it.
  [[nodiscard]] std::string place(const std::string& listen, size_t turn) const;

 private:
  std::vector<std::string> hosts_;
};

// Whether this "host:port" is an address of this machine.
bool is_local(const std::string& address);

// Refuses a host's name that leads to loopback, as Debian's /etc/hosts has it for a machine's own.
Status check_others_can_reach(const std::string& address);

}  // namespace weft
