#pragma once

#include <algorithm>
#include <string_view>

#include "common/proto/inode.pb.h"
#include "common/runtime/units.h"

namespace weft {

// Names and values together. They live in the inode, and a reply must hold two inodes.
inline constexpr size_t max_xattr_bytes = 16 * kib;

inline constexpr std::string_view capabilities_name = "security.capability";

inline bool is_user_xattr(std::string_view name) { return name.starts_with("user."); }

inline const std::string* find_xattr(const pb::Inode& inode, std::string_view name) {
  const auto found = std::ranges::find(inode.xattrs(), name, &pb::Xattr::name);
  return found == inode.xattrs().end() ? nullptr : &found->value();
}

inline void erase_xattr(pb::Inode& inode, std::string_view name) {
  const auto found = std::ranges::find(inode.xattrs(), name, &pb::Xattr::name);
  if (found != inode.xattrs().end()) inode.mutable_xattrs()->erase(found);
}

inline void put_xattr(pb::Inode& inode, std::string_view name, std::string value) {
  const auto found = std::ranges::find(*inode.mutable_xattrs(), name, &pb::Xattr::name);
  pb::Xattr& xattr = found == inode.mutable_xattrs()->end() ? *inode.add_xattrs() : *found;
  xattr.set_name(std::string(name));
  xattr.set_value(std::move(value));
}

// Counts each xattr's framing too, so that many tiny ones cannot outgrow a message.
inline size_t xattr_bytes(const pb::Inode& inode) {
  constexpr size_t framing = 8;
  size_t bytes = 0;
  for (const pb::Xattr& xattr : inode.xattrs()) {
    bytes += framing + xattr.name().size() + xattr.value().size();
  }
  return bytes;
}

}  // namespace weft
