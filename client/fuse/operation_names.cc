#include "client/fuse/operation_names.h"

#include <linux/fuse.h>

#include <array>
#include <utility>

namespace weft::fuse {
namespace {

constexpr auto served =
    std::to_array<std::pair<fuse_opcode, std::string_view>>({{FUSE_LOOKUP, "lookup"},
                                                             {FUSE_GETATTR, "getattr"},
                                                             {FUSE_SETATTR, "setattr"},
                                                             {FUSE_READLINK, "readlink"},
                                                             {FUSE_SYMLINK, "symlink"},
                                                             {FUSE_MKNOD, "mknod"},
                                                             {FUSE_MKDIR, "mkdir"},
                                                             {FUSE_UNLINK, "unlink"},
                                                             {FUSE_RMDIR, "rmdir"},
                                                             {FUSE_RENAME, "rename"},
                                                             {FUSE_LINK, "link"},
                                                             {FUSE_OPEN, "open"},
                                                             {FUSE_READ, "read"},
                                                             {FUSE_WRITE, "write"},
                                                             {FUSE_STATFS, "statfs"},
                                                             {FUSE_RELEASE, "release"},
                                                             {FUSE_FSYNC, "fsync"},
                                                             {FUSE_SETXATTR, "setxattr"},
                                                             {FUSE_GETXATTR, "getxattr"},
                                                             {FUSE_LISTXATTR, "listxattr"},
                                                             {FUSE_REMOVEXATTR, "removexattr"},
                                                             {FUSE_FLUSH, "flush"},
                                                             {FUSE_OPENDIR, "opendir"},
                                                             {FUSE_READDIR, "readdir"},
                                                             {FUSE_RELEASEDIR, "releasedir"},
                                                             {FUSE_FSYNCDIR, "fsyncdir"},
                                                             {FUSE_GETLK, "getlk"},
                                                             {FUSE_SETLK, "setlk"},
                                                             {FUSE_SETLKW, "setlkw"},
                                                             {FUSE_CREATE, "create"},
                                                             {FUSE_IOCTL, "ioctl"},
                                                             {FUSE_FALLOCATE, "fallocate"},
                                                             {FUSE_LSEEK, "lseek"},
                                                             {FUSE_RENAME2, "rename"}});

constexpr auto by_opcode = [] {
  std::array<std::string_view, FUSE_LSEEK + 1> names;
  for (const auto& [opcode, name] : served) names.at(opcode) = name;
  return names;
}();

}  // namespace

std::string_view operation_name(uint32_t opcode) {
  return opcode < by_opcode.size() && !by_opcode[opcode].empty() ? by_opcode[opcode] : "other";
}

}  // namespace weft::fuse
