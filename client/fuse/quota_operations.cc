#include <sys/statvfs.h>

#include <charconv>

#include "client/fuse/control.h"
#include "client/fuse/filesystem.h"

namespace weft::fuse {
namespace {

Result<uint32_t> parse_uid(std::string_view text) {
  uint32_t uid = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), uid);
  if (error != std::errc() || end != text.end()) return fail(ENODATA);
  return uid;
}

}  // namespace

Task<Result<std::string>> Filesystem::get_quota(const Request& request, InodeId inode,
                                                std::string name) {
  AccountId account{};
  if (name == control::project_quota) {
    WEFT_CO_ASSIGN(const client::InodeRef found, co_await client_.metadata.inode(inode));
    if (found->project() == 0) co_return fail(ENOENT);
    account = project_account(found->project());
  } else {
    WEFT_CO_ASSIGN(uint32_t uid,
                   parse_uid(name.substr(std::string_view(control::user_quota).size())));
    if (uid == 0 && request.squashed()) uid = request.caller().uid;  // Who owns what it makes.
    if (request.caller().uid != 0 && request.caller().uid != uid) co_return fail(EPERM);
    account = user_account(uid);
  }
  WEFT_CO_ASSIGN(const pb::Standing standing, co_await client_.quotas.exact_standing(account));
  co_return standing.SerializeAsString();
}

// Inside a project, its limits stand for the filesystem's size.
Task<Status> Filesystem::apply_quota(InodeId inode, struct statvfs* volume) {
  if (inode == root_inode) co_return {};
  const Result<client::InodeRef> found = co_await client_.metadata.inode(inode);
  if (!found && !found.failed_with(ESTALE)) co_return fail(found.error());
  if (!found || (*found)->project() == 0) co_return {};
  WEFT_CO_ASSIGN(
      const pb::Standing standing,
      co_await client_.quotas.standing(project_account((*found)->project()), home_of(inode)));
  if (const uint64_t limit = standing.limit().bytes(); limit > 0) {
    volume->f_blocks = limit / block_size;
    volume->f_bfree = room_under(limit, standing.used().bytes()) / block_size;
    volume->f_bavail = std::min(volume->f_bavail, volume->f_bfree);
  }
  if (const uint64_t limit = standing.limit().files(); limit > 0) {
    volume->f_files = limit;
    volume->f_ffree = volume->f_favail = room_under(limit, standing.used().files());
  }
  co_return {};
}

}  // namespace weft::fuse
