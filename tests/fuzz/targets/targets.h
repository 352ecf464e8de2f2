#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "tools/sim/core/timeline.h"

// What the fuzzers run. A finding is a crash: an assertion, or a sanitizer's report.
namespace weft::fuzz {

struct Target {
  std::string_view name;
  bool is_protobuf = false;
  int quick_runs = 0;  // What the ordinary test can afford.
  std::vector<std::string> (*seeds)() = nullptr;

  // Says whether the product took the input as valid. It depends on nothing but the input.
  bool (*run)(std::string_view input) = nullptr;
};

// Each is defined in the file of its name.
Target wire();
Target records();
Target config();
Target layout();
Target stripe_flags();
Target etcd_reply();
Target s3_text();
Target acl();
Target key();
Target trace_file();

std::vector<Target> all_targets();

// Turns off our logs, and those of protobuf.
void silence_logs();

// Changes a few bytes, or a few fields at any depth of a message whose type it need not know.
std::string mutate_bytes(std::string bytes, SeededRandom& random);
std::string mutate_message(std::string message, SeededRandom& random);

}  // namespace weft::fuzz
