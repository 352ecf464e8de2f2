#pragma once

#include <sys/ioctl.h>

#include <array>
#include <cstdint>

// Virtual xattrs through which the weft program talks to a mount. Their values are the messages of
// control.proto. They are never listed, so copying a file does not copy them.
namespace weft::control {

inline constexpr const char* prefix = "system.weft.";

// To get, on any path.
inline constexpr const char* mount_info = "system.weft.mount";   // MountInfo
inline constexpr const char* mount_stats = "system.weft.stats";  // MountStats
inline constexpr const char* path_info = "system.weft.path";     // PathInfo

// To get a Standing: of the path's project (else ENOENT), and of the user whose number follows.
inline constexpr const char* project_quota = "system.weft.quota.project";
inline constexpr const char* user_quota = "system.weft.quota.user.";  // For that user and root.

// To set. A layout needs the owner or root, and a directory or an empty file (else EEXIST).
inline constexpr const char* layout = "system.weft.layout";     // LayoutSpec
inline constexpr const char* mkdir_hint = "system.weft.mkdir";  // MkdirHint, on the parent

// To get: the cause of the calling thread's last failure to set one of these, or of its mkdir.
inline constexpr const char* last_error = "system.weft.error";

// libweft's ioctls on an open file, each for a descriptor that was opened for it. Their argument is
// about as large as an ioctl's can be. It brings back an IoctlReply.
struct IoctlMessage {
  uint32_t size = 0;
  std::array<char, 16376> bytes;
};

inline constexpr unsigned ioctl_type = 0xEF;
inline constexpr unsigned grant_reading = _IOR(ioctl_type, 1, IoctlMessage);
inline constexpr unsigned grant_writing = _IOWR(ioctl_type, 2, IoctlMessage);  // Takes a WritePlan.
inline constexpr unsigned publish = _IOWR(ioctl_type, 3, IoctlMessage);        // Takes a Receipt.

// The weft program's, for the owner or root. It takes a MigrationStep, and brings back a
// MigrationProgress. Closing the descriptor abandons a migration that has not finished.
inline constexpr unsigned migrate = _IOWR(ioctl_type, 16, IoctlMessage);

// The weft program's, on a directory. It takes a SealStep, and brings back a SealProgress.
inline constexpr unsigned seal = _IOWR(ioctl_type, 24, IoctlMessage);

// For a descriptor that may read. It takes a WarmStep, and brings back a WarmProgress.
inline constexpr unsigned warm = _IOWR(ioctl_type, 28, IoctlMessage);

// For any open file. Its IoctlReply has ETXTBSY if the file is open for writing on some node.
inline constexpr unsigned check_closed = _IOR(ioctl_type, 40, IoctlMessage);

// For any open file. Its reads then go to the servers, and not to the node's cache drive.
inline constexpr unsigned skip_cache = _IOR(ioctl_type, 41, IoctlMessage);

// Takes a MoveRequest about the open file, and brings back a MoveReply once the work has ended.
inline constexpr unsigned move = _IOWR(ioctl_type, 32, IoctlMessage);

}  // namespace weft::control
