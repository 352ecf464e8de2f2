#pragma once

#include <sys/types.h>

#include <cstdint>
#include <string_view>

namespace weft::fuse {

// What a trace wants of a kernel's request, whatever its kind. The views point into the message.
struct Question {
  uint32_t opcode = 0;
  uint32_t uid = 0;
  pid_t thread = 0;

  // With a name, the directory that has it. Otherwise the file or directory that is meant.
  uint64_t node = 0;
  std::string_view name;

  // The new place of a rename or a link. Without a directory, a symlink's content or an xattr's
  // name.
  uint64_t to_node = 0;
  std::string_view to;

  uint64_t handle = 0;
  uint64_t offset = 0;
  uint64_t length = 0;
  uint32_t flags = 0;
  uint32_t mode = 0;
};

// For a message that libfuse has accepted.
Question read_question(std::string_view message);

}  // namespace weft::fuse
