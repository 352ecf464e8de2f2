#pragma once

#include "common/proto/meta.pb.h"
#include "common/trust/keyring.h"

// What a client key with limits may do to an inode. A node can claim to be any user, so a key that
// squashes root has whatever some user other than root would have, as in NFS.
namespace weft::meta {

enum class Want : uint8_t { see, search, read, write, change_names, own };

inline bool is_limited(const Rights& rights) { return rights.read_only || rights.restricted(); }
inline bool is_change(Want want) { return want >= Want::write; }

Status check_want(const Rights& rights, const pb::Inode& inode, Want want);

// Removing or replacing a name, which a sticky directory leaves to the owners.
Status check_may_unlink(const Rights& rights, const pb::Inode& directory, const pb::Inode& inode);

// These refuse what only root may do, and give root's new files to nobody.
Status squash(const pb::Inode& directory, pb::Inode& wish);
Status squash(const pb::Inode& inode, pb::SetAttributesRequest& request);
Status squash(const pb::SetXattrRequest& request);

// Gives the inode the capability that the holder may have, or takes out what it may not read.
void fit_for(const KeyHolder& holder, pb::Inode& inode);

}  // namespace weft::meta
