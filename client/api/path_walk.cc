#include "client/api/path_walk.h"

#include <fcntl.h>
#include <unistd.h>

#include <climits>
#include <fstream>

#include "common/trust/capability.h"

namespace weft::api {
namespace {

using client::InodeRef;

constexpr int max_symlinks = 40;
constexpr int max_attempts = 64;

// umask() can only be read by changing it, under other threads.
uint32_t current_umask() {
  std::ifstream status("/proc/self/status");
  for (std::string line; std::getline(status, line);) {
    if (line.starts_with("Umask:")) return std::strtoul(&line[line.find(':') + 1], nullptr, 8);
  }
  return S_IRWXG | S_IRWXO;
}

// Where a path leads. Without an inode, its last name does not exist.
struct Destination {
  InodeRef directory;
  std::string name;
  InodeRef inode;
};

Task<Result<Destination>> walk(client::Client& client, const Credentials& caller, std::string path,
                               bool follow_last) {
  client::Metadata& metadata = client.metadata;
  WEFT_CO_ASSIGN(InodeRef root, co_await metadata.inode(client.root));
  std::vector<InodeRef> trail{std::move(root)};
  for (int symlinks = 0; !path.empty();) {
    const std::string name = path.substr(0, path.find('/'));
    const bool last = name.size() == path.size();
    path.erase(0, name.size() + 1);
    if (name.empty()) continue;
    const InodeRef directory = trail.back();
    if (!may_access(*directory, caller, X_OK)) co_return fail(EACCES);
    if (name == ".." && trail.size() > 1) trail.pop_back();
    if (name == "." || name == "..") continue;

    const auto found = co_await metadata.lookup(InodeId{directory->id()}, name);
    if (last && found.failed_with(ENOENT)) co_return Destination{directory, name, nullptr};
    if (!found) co_return fail(found.error());
    const InodeRef inode = found->inode;
    if (S_ISLNK(inode->mode()) && (follow_last || !last)) {
      if (++symlinks > max_symlinks) co_return fail(ELOOP);
      WEFT_CO_ASSIGN(const InodeRef link, co_await metadata.inode(InodeId{inode->id()}, true));
      path.insert(0, link->inline_data() + (last ? "" : "/"));
      if (path.starts_with('/')) trail.resize(1);
    } else if (last) {
      co_return Destination{directory, name, inode};
    } else if (S_ISDIR(inode->mode())) {
      trail.push_back(inode);
    } else {
      co_return fail(ENOTDIR);
    }
  }
  co_return Destination{.inode = trail.back()};
}

Task<Result<client::FileRef>> create(client::Client& client, const Opener& opener,
                                     const Destination& place, uint32_t mode) {
  if (!may_access(*place.directory, opener.credentials, W_OK | X_OK)) co_return fail(EACCES);
  WEFT_CO_ASSIGN(pb::CreateRequest draft,
                 co_await client.mutations.draft(InodeId{place.directory->id()}, place.name,
                                                 opener.creator, S_IFREG | (mode & ACCESSPERMS)));
  WEFT_CO_ASSIGN(auto created, co_await client.mutations.create(std::move(draft), true));
  co_return std::move(created.file);
}

// O_TMPFILE, but for a name that the file has for a moment.
Task<Result<client::FileRef>> create_unnamed(client::Client& client, const Opener& opener,
                                             InodeRef directory, uint32_t mode) {
  if (!directory) co_return fail(ENOENT);
  if (!S_ISDIR(directory->mode())) co_return fail(ENOTDIR);
  const Destination place{directory, fmt::format(".weft-{:016x}", random_u64()), nullptr};
  WEFT_CO_ASSIGN(client::FileRef file, co_await create(client, opener, place, mode));
  WEFT_CO_TRY(co_await client.mutations.remove(InodeId{directory->id()}, place.name, false));
  co_return file;
}

Task<Result<client::FileRef>> open_existing(client::Client& client, const Opener& opener,
                                            const pb::Inode& inode, int flags) {
  if (S_ISLNK(inode.mode())) co_return fail(ELOOP);
  if (S_ISDIR(inode.mode())) co_return fail(EISDIR);
  if ((flags & O_DIRECTORY) != 0) co_return fail(ENOTDIR);
  if (!S_ISREG(inode.mode())) co_return fail(EINVAL, "it is not a regular file");
  const bool truncating = (flags & O_TRUNC) != 0;
  const uint32_t wanted = ((flags & O_ACCMODE) != O_WRONLY ? R_OK : 0) |
                          ((flags & O_ACCMODE) != O_RDONLY || truncating ? W_OK : 0);
  if ((wanted & W_OK) != 0) WEFT_CO_TRY(check_may_change(client.key.rights()));
  if (!may_access(inode, opener.credentials, wanted)) co_return fail(EACCES);
  WEFT_CO_ASSIGN(client::FileRef file, co_await client.files.open(InodeId{inode.id()}));
  if (truncating) WEFT_CO_TRY(co_await truncate_file(file, 0));
  co_return file;
}

}  // namespace

Opener this_opener(const Rights& rights) {
  Opener opener{.creator = {.uid = ::geteuid(), .gid = ::getegid(), .umask = current_umask()},
                .credentials = {.uid = ::geteuid()}};
  std::vector<uint32_t>& groups = opener.credentials.groups;
  groups.resize(std::max(::getgroups(0, nullptr), 0));
  const int count = ::getgroups(static_cast<int>(groups.size()), groups.data());
  groups.resize(std::clamp<ptrdiff_t>(count, 0, std::ssize(groups)));
  groups.push_back(opener.creator.gid);
  if (rights.squash_root) {
    std::ranges::replace(groups, 0U, nobody);
    opener.creator.gid = groups.back();
    if (opener.creator.uid == 0) opener.creator.uid = opener.credentials.uid = nobody;
  }
  return opener;
}

Task<Result<client::FileRef>> open_path(client::Client& client, const Opener& opener,
                                        std::string_view path, int flags, uint32_t mode) {
  if (path.empty()) co_return fail(ENOENT);
  if (path.size() >= PATH_MAX) co_return fail(ENAMETOOLONG);
  const bool creating = (flags & O_CREAT) != 0;
  const bool exclusive = creating && (flags & O_EXCL) != 0;
  for (int attempt = 1;; ++attempt) {
    WEFT_CO_ASSIGN(const Destination place,
                   co_await walk(client, opener.credentials, std::string(path),
                                 !exclusive && (flags & O_NOFOLLOW) == 0));
    if ((flags & O_TMPFILE) == O_TMPFILE) {
      co_return co_await create_unnamed(client, opener, place.inode, mode);
    }
    if (place.inode && exclusive) co_return fail(EEXIST);
    if (!place.inode && !creating) co_return fail(ENOENT);
    auto file = co_await (place.inode ? open_existing(client, opener, *place.inode, flags)
                                      : create(client, opener, place, mode));
    // Another node may have made or removed the name since the walk.
    const bool raced = file.failed_with(EEXIST) || file.failed_with(ESTALE);
    if (!raced || attempt == max_attempts) co_return file;
  }
}

Task<Status> truncate_file(client::FileRef file, uint64_t size) {
  pb::SetAttributesRequest change;
  change.set_inode(raw(file->id()));
  change.set_size(size);
  co_return co_await file->truncate(std::move(change));
}

}  // namespace weft::api
