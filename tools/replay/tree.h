#pragma once

#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <vector>

#include "common/runtime/pinned.h"
#include "tools/replay/step.h"

namespace weft::replay {

enum class Type : uint8_t { unknown, file, directory, symlink };

// Something that the trace uses and did not make. It is made before the clock starts.
struct Prop {
  std::string path;
  Type type = Type::unknown;  // It becomes a file if nothing tells.
  uint64_t size = 0;
  std::map<uint64_t, uint64_t> data;  // The end of each range that is read, by its start.

  void note_read(uint64_t offset, uint64_t length);
  [[nodiscard]] uint64_t data_bytes() const;
};

struct Node {
  uint64_t id = 0;
  uint64_t inode = 0;  // In the trace, if that has told.
  Type type = Type::unknown;
  uint32_t height = 0;         // At least the levels below it.
  uint64_t size = 0;           // As the trace's own writes and truncates leave it.
  Prop* prop = nullptr;        // What it began as, until a truncate makes that moot.
  std::vector<size_t> xattrs;  // Hashes of their names.
  std::map<std::string, std::shared_ptr<Node>, std::less<>> children;
};

using NodeRef = std::shared_ptr<Node>;

// The names as they stand at one point of a trace. It touches no filesystem.
//
// A trace that is sampled, or shares its files with other nodes, finds names that it did not make,
// and misses some that it did. A name that it has said nothing of can be there from the start.
// Otherwise the prop waits in the wings, and a step is added to move it in, or to move a name out.
class Tree : Pinned {
 public:
  using AddStep = std::function<void(Op, std::string_view path, std::string_view to)>;

  Tree(size_t filter_bits, AddStep add_step);

  [[nodiscard]] NodeRef find(std::string_view path) const;

  // These see to it that the path's parents exist, and that it does or does not.
  NodeRef require(std::string_view path, Type type);
  void forbid(std::string_view path);
  void require_empty_directory(std::string_view path);

  // What the trace itself does. Null removes the name.
  void set(std::string_view path, NodeRef node);
  NodeRef make_node(Type type);

  [[nodiscard]] bool is_deeper_than(uint32_t levels);

  // Each comes after its parent. The tree is of no use afterwards.
  std::deque<Prop> take_props() { return std::move(props_); }

 private:
  Node& require_parent(std::string_view path);
  NodeRef require_in(Node& parent, std::string_view path, Type type);
  void move_out(Node& parent, std::string_view path);
  void erase(Node& parent, std::string_view name);
  std::string place_in_wings();
  [[nodiscard]] std::array<size_t, 2> bits_for(const Node& parent, std::string_view name) const;

  AddStep add_step_;
  Prop top_prop_{.path = "."};
  std::deque<Prop> props_;
  uint64_t last_node_ = 0;
  uint64_t last_in_wings_ = 0;
  NodeRef top_;

  // A Bloom filter of the names that were once missing. A false hit only sends a prop to the wings.
  std::vector<bool> once_missing_;
};

}  // namespace weft::replay
