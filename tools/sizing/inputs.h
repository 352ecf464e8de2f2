#pragma once

#include "tools/cli/command.h"
#include "tools/sizing/arithmetic.h"

// What a plan is made from: flags, and the report of a benchmark.
namespace weft::sizing {

std::vector<cli::Flag> plan_flags();

// Bytes a second, from such as 1GB/s, 50MiB/s or 200Gb/s.
Result<double> parse_rate(const std::string& text);

// These give what make_plan requires, or bad usage that names the flag.
Result<Job> job_from(const cli::Arguments& arguments);
Result<Hardware> hardware_from(const cli::Arguments& arguments);

// From the output of "weft bench --json" on that many servers. The directory need only be named if
// several were measured.
Result<ServerRates> rates_in(std::string_view report, const std::optional<std::string>& directory,
                             double servers);

}  // namespace weft::sizing
