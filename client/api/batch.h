#pragma once

#include <span>

#include "client/api/queue.h"
#include "client/api/weft.h"

namespace weft::api {

// Checks the requests, and starts all of them or none. It waits for one grant for each file.
Status submit_batch(const std::shared_ptr<Queue>& queue, std::span<const weft_request> requests);

}  // namespace weft::api
