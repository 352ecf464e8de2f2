#pragma once

#include "common/proto/inode.pb.h"
#include "tools/cli/command.h"

// From the flags of `lfs setstripe` to a wish for a layout.
namespace weft::cli {

std::vector<Flag> stripe_flags();

// The spec has passed check_spec. It is empty, which is the stock layout, after -d or no flags.
Result<pb::LayoutSpec> layout_from(const Arguments& arguments);

}  // namespace weft::cli
