#pragma once

#include <string>
#include <string_view>

#include "common/runtime/result.h"

namespace weft::etcd {

// A serialized pb::Patch between two serialized messages. It holds only those of the new one's
// outermost fields that the old one lacks.
std::string make_patch(std::string_view before, std::string_view after);

// Fails with EBADMSG if the patch is malformed, or if the result would be longer than `max_size`.
Result<std::string> apply_patch(std::string_view before, std::string_view patch, size_t max_size);

}  // namespace weft::etcd
