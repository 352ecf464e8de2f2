#pragma once

#include "server/replication/roster.h"

// What a target still has of groups that it takes no writes of.
namespace weft {

// Groups that have moved, or were rebuilt elsewhere while the target was away. Until one is in sync
// there, what we have may still be of use to an administrator. Says whether none is left for later.
Task<Result<bool>> free_strays(Roster* roster, TargetId target);

// A record that makes no sense gets the target dropped from its group. Only then may it become a
// hole, which healing fills before anyone reads it. Says whether there was none to discard.
Task<bool> discard_damaged(Roster* roster, TargetId target);

}  // namespace weft
