#pragma once

#include "common/trust/capability.h"
#include "server/service/storage_service.h"

// What the handlers of reads and of writes both take from a request.
namespace weft {

inline ChunkStore::Ref ref_of(const pb::DataRef& data) {
  return {.data = {.group = GroupId{data.group()}, .id = DataId{data.data_id()}},
          .truncate_generation = data.truncate_generation()};
}

inline Status check_access(const Caller& caller, const pb::DataRef& data, Use use) {
  return check_data_access(*caller.key, caller.session, DataId{data.data_id()}, data.capabilities(),
                           use);
}

inline RemoteBuffer remote_of(const pb::RemoteBuffer& buffer) {
  return {.address = buffer.address(), .key = buffer.key()};
}

inline Task<Semaphore::Permit> wait_in_queue(Semaphore& permits, ServerTime& time) {
  const Instant since = now();
  Semaphore::Permit permit = co_await permits.acquire();
  time.queued += now() - since;
  co_return permit;
}

}  // namespace weft
