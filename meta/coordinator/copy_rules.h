#pragma once

#include "common/cluster/copies.h"
#include "meta/coordinator/conditions.h"

// How the holders of one group or shard change. Whatever happens, each member has taken every
// acknowledged write, and one remains.
namespace weft {

pb::Copies first_copy(uint32_t holder);

// Those that kept running go first, since they cannot have lost anything.
void note_restart(pb::Copies& copies, uint32_t holder);

// Says whether it went. The last member cannot.
bool remove_holder(pb::Copies& copies, uint32_t holder);

// Goes on without those that are down, if a member is well.
void drop_failed(pb::Copies& copies, const ConditionOf& condition);

// Once all the homes are members, no other is needed.
void drop_surplus(pb::Copies& copies, const ConditionOf& condition);

// Makes the members the homes again, unless the move has copied everything already.
void call_off_move(pb::Copies& copies);

// Takes it from the homes. If it was the only one, the members become the homes.
void remove_home(pb::Copies& copies, uint32_t holder);

// Lets the first home lead again, which spreads the primaries as they were at first.
void hand_back(pb::Copies& copies, const ConditionOf& condition);

void apply_edit(pb::Copies& copies, const pb::CopiesEdit& edit, const ConditionOf& condition);

}  // namespace weft
