#pragma once

#include "server/replication/copier.h"

namespace weft {

// Verifies the next few chunks of a group on every holder, and mends each from the others.
Task<Result<pb::ScrubReply>> scrub(Roster* roster, Copier* copier, Caller caller,
                                   pb::ScrubRequest request);

}  // namespace weft
