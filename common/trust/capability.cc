#include "common/trust/capability.h"

#include "common/runtime/reactor.h"

namespace weft {
namespace {

Tag tag_for(const Secret& secret, DataId data, SessionId session,
            const pb::Capability& capability) {
  const std::array<uint64_t, 4> terms{raw(data), raw(session), capability.writable() ? 1U : 0U,
                                      static_cast<uint64_t>(capability.expires_unix_ms())};
  return tag_of(secret, bytes_of(terms));
}

pb::Capability sign(const Secret& secret, DataId data, Use use, SessionId session,
                    int64_t expires_unix_ms) {
  pb::Capability capability;
  capability.set_writable(use == Use::writing);
  capability.set_expires_unix_ms(expires_unix_ms);
  capability.set_tag(std::string(bytes_of(tag_for(secret, data, session, capability))));
  return capability;
}

Status check(const Secret& secret, DataId data, Use use, SessionId session,
             const pb::Capability& shown) {
  if (!matches(tag_for(secret, data, session, shown), shown.tag())) {
    return fail(EACCES, "the request has no capability for that file");
  }
  if (use == Use::writing && !shown.writable()) {
    return fail(EACCES, "the capability is for reading only");
  }
  if (shown.expires_unix_ms() != 0 &&
      wall_time().time_since_epoch() / 1ms >= shown.expires_unix_ms()) {
    return fail(ESTALE, "the capability has expired; if it is new, the machines' clocks differ");
  }
  return {};
}

}  // namespace

Secret capability_secret(const Key& client_key) {
  return derive(client_key.secret(), "mount's capability");
}

pb::Capability shard_capability(const KeyHolder& holder, DataId data, Use use) {
  return sign(holder.of_shards, data, use, {}, 0);
}

pb::Capability mount_capability(const Secret& secret, DataId data, Use use, SessionId session,
                                WallTime expires) {
  return sign(secret, data, use, session, expires.time_since_epoch() / 1ms);
}

Status check_data_access(const KeyHolder& holder, SessionId session, DataId data,
                         const pb::Capabilities& shown, Use use) {
  if (use == Use::writing) WEFT_TRY(check_may_change(holder.rights));
  if (holder.rights.restricted()) {
    WEFT_TRY(check(holder.of_shards, data, use, {}, shown.from_shard()));
  }
  if (holder.rights.level == Needs::pass) {
    WEFT_TRY(check(holder.of_mount, data, use, session, shown.from_mount()));
  }
  return {};
}

Status check_may_change(const Rights& rights) {
  if (!rights.read_only) return {};
  return fail(EROFS, R"(the key "{}" is read-only)", rights.name);
}

}  // namespace weft
