#pragma once

#include <cstdint>
#include <string_view>

namespace weft::fuse {

// What metrics call the kernel's request with this opcode.
std::string_view operation_name(uint32_t opcode);

}  // namespace weft::fuse
