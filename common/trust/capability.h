#pragma once

#include "common/proto/base.pb.h"
#include "common/trust/keyring.h"

// Capabilities open one file's data at its targets. A restricted key needs a shard's, and a pass
// needs its mount's, so the pass of a restricted key needs both.
namespace weft {

enum class Use : uint8_t { reading, writing };

// What a mount with this client key signs with. Its pass cannot work that out.
Secret capability_secret(const Key& client_key);

pb::Capability shard_capability(const KeyHolder& holder, DataId data, Use use);

// It is good under this session only, so that the session's fence stops its writes.
pb::Capability mount_capability(const Secret& secret, DataId data, Use use, SessionId session,
                                WallTime expires);

// Fails with EROFS or EACCES, or with ESTALE if only a capability's time is up.
Status check_data_access(const KeyHolder& holder, SessionId session, DataId data,
                         const pb::Capabilities& shown, Use use);

Status check_may_change(const Rights& rights);

}  // namespace weft
