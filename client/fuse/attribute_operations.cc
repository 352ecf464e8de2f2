#include <sys/statvfs.h>
#include <sys/xattr.h>

#include "client/fuse/control.h"
#include "client/fuse/filesystem.h"
#include "common/posix/acl.h"
#include "common/posix/time.h"
#include "common/posix/xattr.h"

namespace weft::fuse {
namespace {

// Inodes take no fixed table, so the free ones are as many as the free space could describe.
constexpr uint64_t bytes_per_inode = 512;

bool is_stored_xattr(std::string_view name) {
  return is_user_xattr(name) || name.starts_with("trusted.") || name.starts_with("security.") ||
         name == access_acl_name || name == default_acl_name;
}

}  // namespace

// The kernel checks a directory's mode and ACL before it looks a name up there. With ESTALE for a
// removed one, the lookup would never get as far as its ENOENT. Any other error is passed on.
Result<client::InodeRef> Filesystem::remains_of(InodeId inode, const Error& error) const {
  auto remains = error.code == ESTALE ? kernel_.places.remains_of(inode) : std::nullopt;
  if (!remains) return fail(error);
  return std::make_shared<const pb::Inode>(*std::move(remains));
}

Result<client::InodeRef> Filesystem::or_remains(InodeId inode,
                                                Result<client::InodeRef> found) const {
  if (found) return found;
  return remains_of(inode, found.error());
}

Task<Status> Filesystem::getattr(Request& request, InodeId inode, Info /*info*/) {
  client::Attributes attributes;
  if (const auto created = unchecked_creates_.find(inode);
      created != unchecked_creates_.end() && created->second.creator == request.caller().pid) {
    attributes = created->second.attributes;
  } else if (auto found = co_await client_.metadata.stat(inode)) {
    attributes = *std::move(found);
  } else {
    WEFT_CO_ASSIGN(client::InodeRef remains, remains_of(inode, found.error()));
    attributes = client::attributes_of(std::move(remains));
  }
  const struct stat status = to_stat(attributes);
  if (S_ISDIR(status.st_mode)) kernel_.places.note_shown(*attributes.inode, attributes.mtime);
  request.reply(fuse_reply_attr, &status, lend_attributes(attributes));
  co_return {};
}

Task<Status> Filesystem::setattr(Request& request, InodeId inode, struct stat wanted, int fields,
                                 Info info) {
  unchecked_creates_.erase(inode);
  const auto has = [fields](int field) { return (fields & field) != 0; };
  // Whoever may write may truncate, or set both times to now.
  const bool as_writer =
      has(FUSE_SET_ATTR_SIZE) || (has(FUSE_SET_ATTR_ATIME_NOW) && has(FUSE_SET_ATTR_MTIME_NOW));
  const bool ids_or_times = has(FUSE_SET_ATTR_UID | FUSE_SET_ATTR_GID) ||
                            (has(FUSE_SET_ATTR_ATIME | FUSE_SET_ATTR_MTIME) && !as_writer);
  const bool owning = ids_or_times || has(FUSE_SET_ATTR_MODE);
  // A descriptor was checked when it was opened.
  if (owning || info.fh == 0) {
    WEFT_CO_TRY(co_await check_squashed(request, inode, owning ? ownership : W_OK));
  }
  if (owning) {
    const auto mode_alone = ids_or_times ? std::nullopt : std::optional(wanted.st_mode);
    WEFT_CO_TRY(co_await check_owner(request, inode, mode_alone));
  }
  pb::SetAttributesRequest change;
  change.set_inode(raw(inode));
  if (has(FUSE_SET_ATTR_MODE)) change.set_mode(wanted.st_mode);
  if (has(FUSE_SET_ATTR_UID)) change.set_uid(wanted.st_uid);
  if (has(FUSE_SET_ATTR_GID)) change.set_gid(wanted.st_gid);
  if (has(FUSE_SET_ATTR_SIZE)) change.set_size(wanted.st_size);
  if (has(FUSE_SET_ATTR_ATIME)) *change.mutable_atime() = to_time(wanted.st_atim);
  if (has(FUSE_SET_ATTR_MTIME)) *change.mutable_mtime() = to_time(wanted.st_mtim);
  const pb::Time time = file_time_now();
  if (has(FUSE_SET_ATTR_ATIME_NOW)) *change.mutable_atime() = time;
  if (has(FUSE_SET_ATTR_MTIME_NOW)) *change.mutable_mtime() = time;
  WEFT_CO_TRY(co_await client_.mutations.set_attributes(std::move(change)));
  co_return co_await getattr(request, inode, info);
}

Task<Status> Filesystem::readlink(Request& request, InodeId inode) {
  WEFT_CO_ASSIGN(const auto link, co_await client_.metadata.inode(inode, true));
  request.reply(fuse_reply_readlink, link->inline_data().c_str());
  co_return {};
}

Task<Status> Filesystem::statfs(Request& request, InodeId inode) {
  WEFT_CO_ASSIGN(const pb::Usage usage, co_await client_.usage());
  struct statvfs volume{};
  volume.f_bsize = volume.f_frsize = block_size;
  volume.f_blocks = (usage.used_bytes() + usage.free_bytes()) / block_size;
  volume.f_bfree = volume.f_bavail = usage.free_bytes() / block_size;
  volume.f_ffree = volume.f_favail = usage.free_bytes() / bytes_per_inode;
  volume.f_files = usage.inodes() + volume.f_ffree;
  volume.f_namemax = max_name_size;
  WEFT_CO_TRY(co_await apply_quota(inode, &volume));
  request.reply(fuse_reply_statfs, &volume);
  co_return {};
}

Task<Status> Filesystem::getxattr(Request& request, InodeId inode, std::string name, size_t room) {
  if (name.starts_with(control::prefix)) {
    WEFT_CO_ASSIGN(const std::string value, co_await get_control(request, inode, name));
    co_return request.reply_sized(value, room);
  }
  if (!is_stored_xattr(name)) co_return fail(EOPNOTSUPP);
  if (is_user_xattr(name)) WEFT_CO_TRY(co_await check_squashed(request, inode, R_OK));

  // The kernel asks for this one before every cached write, which must not cost a round trip.
  const client::FileRef file = name == capabilities_name ? client_.files.find(inode) : nullptr;
  client::InodeRef found = file ? file->inode() : nullptr;
  if (!found) {
    WEFT_CO_ASSIGN(found, or_remains(inode, co_await client_.metadata.inode(inode)));
  }
  const std::string* value = find_xattr(*found, name);
  if (value == nullptr) co_return fail(ENODATA);
  co_return request.reply_sized(*value, room);
}

Task<Status> Filesystem::listxattr(Request& request, InodeId inode, size_t room) {
  WEFT_CO_ASSIGN(const auto found, or_remains(inode, co_await client_.metadata.inode(inode)));
  std::string names;
  for (const pb::Xattr& xattr : found->xattrs()) {
    if (request.caller().uid != 0 && xattr.name().starts_with("trusted.")) continue;
    names.append(xattr.name()).push_back('\0');
  }
  co_return request.reply_sized(names, room);
}

Task<Status> Filesystem::setxattr(Request& request, InodeId inode, std::string name,
                                  std::string value, int flags) {
  if (name.starts_with(control::prefix)) {
    Status set = co_await set_control(request, inode, name, value);
    if (!set) conversation_with(request.caller().pid).last_error = set.error().message();
    co_return set;
  }
  if (!is_stored_xattr(name)) co_return fail(EOPNOTSUPP);
  WEFT_CO_TRY(co_await check_xattr_change(request, inode, name));

  pb::SetXattrRequest change;
  if (name == access_acl_name && request.caller().uid != 0) {
    WEFT_CO_ASSIGN(const auto found, co_await client_.metadata.inode(inode));
    change.set_clear_setgid(!request.caller_is_in_group(found->gid()));
  }
  change.set_inode(raw(inode));
  change.mutable_xattr()->set_name(std::move(name));
  change.mutable_xattr()->set_value(std::move(value));
  change.set_must_exist((flags & XATTR_REPLACE) != 0);
  change.set_must_not_exist((flags & XATTR_CREATE) != 0);
  co_return co_await client_.mutations.set_xattr(std::move(change));
}

Task<Status> Filesystem::removexattr(Request& request, InodeId inode, std::string name) {
  if (!is_stored_xattr(name)) co_return fail(EOPNOTSUPP);
  WEFT_CO_TRY(co_await check_xattr_change(request, inode, name));
  pb::SetXattrRequest change;
  change.set_inode(raw(inode));
  change.mutable_xattr()->set_name(std::move(name));
  change.set_remove(true);
  co_return co_await client_.mutations.set_xattr(std::move(change));
}

}  // namespace weft::fuse
