#pragma once

#include <sys/types.h>

#include <string>
#include <string_view>

#include "common/runtime/result.h"

// Changes to the machine's own filesystems that must survive a power cut.
namespace weft {

// With any missing parents. The mode is for the last directory alone.
Status make_directories(const std::string& path, mode_t mode = 0777);

// Readers see the old content or the new. Writers must take turns.
Status replace_file(const std::string& path, std::string_view content);

// Within one directory, whose path must be absolute.
Status rename_durably(const std::string& from, const std::string& to);

// Absolute and free of symlinks, as far as it exists. It works on a dead mount point.
Result<std::string> resolve_path(const std::string& path);

}  // namespace weft
