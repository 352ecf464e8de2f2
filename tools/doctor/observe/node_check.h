#pragma once

#include <optional>

#include "tools/cli/json.h"
#include "tools/doctor/observe/mounts.h"

// Whether this node is set up to get the most from its mounts.
namespace weft::doctor {

struct Check {
  enum class Result : uint8_t { ok, warning, failed, skipped };

  std::string name;
  std::optional<std::string> mount;
  Result result = Result::ok;
  std::string detail;
  std::optional<std::string> command;
};

// `config` is of the cluster to ask if there is no mount.
std::vector<Check> check_node(const std::vector<MountEntry>& mounts,
                              const std::optional<std::string>& config);

bool has_failed(const std::vector<Check>& checks);
cli::Json as_json(const std::vector<Check>& checks);
void print_as_text(const std::vector<Check>& checks);

}  // namespace weft::doctor
