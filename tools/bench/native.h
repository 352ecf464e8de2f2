#pragma once

#include "tools/bench/workloads.h"

// Workloads that go through libweft's C interface.
namespace weft::bench {

Status native_on_host(const Context& context);

// Ranks take the visible GPUs in turn.
Status native_on_gpu(const Context& context);

}  // namespace weft::bench
