#pragma once

#include <string>

#include "common/runtime/result.h"

// What the object tier has of a path on a mount.
namespace weft {

// The "s3://bucket/key" that the path has, or would get. ENOENT says that no directory at or above
// it is attached to a bucket, and how to attach one.
Result<std::string> object_url_of(const std::string& path);

// Whether a verified object holds the bytes that the file has now.
Result<bool> is_archived(const std::string& path);

// Returns once the file is archived. The servers move the bytes.
Status archive_file(const std::string& path);

}  // namespace weft
