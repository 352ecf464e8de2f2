#pragma once

#include <algorithm>
#include <cerrno>
#include <map>
#include <ostream>
#include <string>

#include "common/cluster/ids.h"

// The namespace as one map, and what POSIX says each operation does to it.
namespace weft::sim {

struct Name {
  InodeId directory{};
  std::string text;

  auto operator<=>(const Name&) const = default;
  friend std::ostream& operator<<(std::ostream& out, const Name& name) {
    return out << std::hex << raw(name.directory) << std::dec << '/' << name.text;
  }
};

struct Node {
  InodeId inode{};
  bool is_directory = false;

  bool operator==(const Node&) const = default;
  friend std::ostream& operator<<(std::ostream& out, const Node& node) {
    return out << std::hex << raw(node.inode) << std::dec << (node.is_directory ? "/" : "");
  }
};

using Names = std::map<Name, Node>;

enum class Kind : uint8_t {
  create,
  mkdir,
  link,
  unlink,
  rmdir,
  rename,
  rename_no_replace,
  exchange
};

struct Operation {
  Kind kind{};
  Name name;
  Name to{};           // For renames.
  InodeId inode{};     // For link.
  uint32_t shard = 0;  // For mkdir: the home, and over how many shards the directory lies.
  int partitions = 1;
};

class Model {
 public:
  // Stands for any inode that an operation made.
  static constexpr InodeId fresh{UINT64_MAX};

  explicit Model(Names names) : names_(std::move(names)) {}

  [[nodiscard]] const Names& names() const { return names_; }

  // Gives the errno, or 0.
  int apply(const Operation& operation) {
    switch (operation.kind) {
      case Kind::create:
      case Kind::mkdir:
        return add(operation.name, {.inode = fresh, .is_directory = operation.kind == Kind::mkdir});
      case Kind::link:
        return exists(operation.inode) ? add(operation.name, {.inode = operation.inode}) : ENOENT;
      case Kind::unlink:
      case Kind::rmdir:
        return remove(operation.name, operation.kind == Kind::rmdir);
      default:
        return rename(operation.name, operation.to, operation.kind);
    }
  }

 private:
  [[nodiscard]] const Name* name_of(InodeId inode) const {
    const auto found =
        std::ranges::find(names_, inode, [](const auto& item) { return item.second.inode; });
    return found == names_.end() ? nullptr : &found->first;
  }

  [[nodiscard]] bool exists(InodeId inode) const {
    return inode == root_inode || name_of(inode) != nullptr;
  }

  [[nodiscard]] bool lies_within(InodeId directory, InodeId ancestor) const {
    while (directory != ancestor && directory != root_inode) {
      directory = name_of(directory)->directory;
    }
    return directory == ancestor;
  }

  int add(const Name& name, Node node) {
    if (!exists(name.directory)) return ENOENT;
    return names_.emplace(name, node).second ? 0 : EEXIST;
  }

  int remove(const Name& name, bool is_directory) {
    if (!names_.contains(name)) return ENOENT;
    const Node node = names_.at(name);
    if (node.is_directory != is_directory) return is_directory ? ENOTDIR : EISDIR;
    const auto is_child = [&](const auto& item) { return item.first.directory == node.inode; };
    if (std::ranges::any_of(names_, is_child)) return ENOTEMPTY;
    names_.erase(name);
    return 0;
  }

  int rename(const Name& from, const Name& to, Kind kind) {
    const bool taken = names_.contains(to);
    if (!names_.contains(from) || !exists(to.directory)) return ENOENT;
    if (kind == Kind::exchange && !taken) return ENOENT;
    if (kind == Kind::rename_no_replace && taken) return EEXIST;
    const Node node = names_.at(from);
    if (taken && names_.at(to) == node) return 0;
    if (lies_within(to.directory, node.inode)) return EINVAL;
    if (kind == Kind::exchange) {
      if (lies_within(from.directory, names_.at(to).inode)) return EINVAL;
      std::swap(names_.at(from), names_.at(to));
      return 0;
    }
    if (const int refusal = taken ? remove(to, node.is_directory) : 0) return refusal;
    names_.erase(from);
    return add(to, node);
  }

  Names names_;
};

}  // namespace weft::sim
