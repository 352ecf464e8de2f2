#pragma once

#include "client/core/client.h"
#include "common/posix/acl.h"

namespace weft::api {

// Who opens a file.
struct Opener {
  client::Creator creator;
  Credentials credentials;
};

// The calling thread's, as a key with these rights sees it.
Opener this_opener(const Rights& rights);

// What open(2) does on a mount, for a regular file. The path starts at the client's root, and so
// does a symlink's if it is absolute.
Task<Result<client::FileRef>> open_path(client::Client& client, const Opener& opener,
                                        std::string_view path, int flags, uint32_t mode);

Task<Status> truncate_file(client::FileRef file, uint64_t size);

}  // namespace weft::api
