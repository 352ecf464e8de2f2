#include "tools/replay/tree.h"

#include <algorithm>
#include <bit>
#include <ranges>

#include "common/runtime/result.h"
#include "common/runtime/units.h"

namespace weft::replay {
namespace {

std::string_view last_name(std::string_view path) { return path.substr(path.rfind('/') + 1); }

// A height stays when names go, so one that seems too great is first measured again.
bool is_higher_than(Node& node, uint32_t levels) {
  if (node.height <= levels) return false;
  uint32_t height = 0;
  for (const auto& [name, child] : node.children) {
    if (levels == 0 || is_higher_than(*child, levels - 1)) return true;
    height = std::max(height, child->height + 1);
  }
  node.height = height;
  return false;
}

}  // namespace

// In whole MiB, so that small reads make few ranges.
void Prop::note_read(uint64_t offset, uint64_t length) {
  uint64_t start = round_down(offset, mib);
  uint64_t end = round_up(offset + length, mib);
  auto next = data.upper_bound(end);
  while (next != data.begin() && std::prev(next)->second >= start) {
    start = std::min(start, std::prev(next)->first);
    end = std::max(end, std::prev(next)->second);
    next = data.erase(std::prev(next));
  }
  data.emplace_hint(next, start, end);
}

uint64_t Prop::data_bytes() const {
  uint64_t total = 0;
  for (const auto& [start, end] : data) total += std::min(end, size) - std::min(start, size);
  return total;
}

Tree::Tree(size_t filter_bits, AddStep add_step)
    : add_step_(std::move(add_step)), top_(make_node(Type::directory)), once_missing_(filter_bits) {
  top_->prop = &top_prop_;
}

NodeRef Tree::make_node(Type type) {
  return std::make_shared<Node>(Node{.id = ++last_node_, .type = type});
}

NodeRef Tree::find(std::string_view path) const {
  if (path == ".") return top_;
  if (path.empty()) return nullptr;
  const NodeRef* node = &top_;
  for (const auto name : std::views::split(path, '/')) {
    const auto child = (*node)->children.find(std::string_view(name));
    if (child == (*node)->children.end()) return nullptr;
    node = &child->second;
  }
  return *node;
}

NodeRef Tree::require(std::string_view path, Type type) {
  return path == "." ? top_ : require_in(require_parent(path), path, type);
}

void Tree::forbid(std::string_view path) { move_out(require_parent(path), path); }

void Tree::require_empty_directory(std::string_view path) {
  const NodeRef directory = require(path, Type::directory);
  while (!directory->children.empty()) {
    move_out(*directory, fmt::format("{}/{}", path, directory->children.begin()->first));
  }
}

void Tree::set(std::string_view path, NodeRef node) {
  Node& parent = require_parent(path);
  erase(parent, last_name(path));
  if (!node) return;
  uint32_t height = node->height + std::ranges::count(path, '/') + 1;
  parent.children.emplace(last_name(path), std::move(node));
  Node* above = top_.get();
  for (const auto name : std::views::split(path, '/')) {
    above->height = std::max(above->height, height--);
    above = above->children.find(std::string_view(name))->second.get();
  }
}

bool Tree::is_deeper_than(uint32_t levels) { return is_higher_than(*top_, levels); }

Node& Tree::require_parent(std::string_view path) {
  Node* parent = top_.get();
  uint32_t height = std::ranges::count(path, '/') + 1;
  for (size_t end = path.find('/');; end = path.find('/', end + 1)) {
    parent->height = std::max(parent->height, height--);
    if (end == std::string_view::npos) return *parent;
    parent = require_in(*parent, path.substr(0, end), Type::directory).get();
  }
}

NodeRef Tree::require_in(Node& parent, std::string_view path, Type type) {
  const std::string_view name = last_name(path);
  if (const auto found = parent.children.find(name); found != parent.children.end()) {
    Node& node = *found->second;
    if (node.type == Type::unknown) node.type = node.prop->type = type;
    if (type == Type::unknown || type == node.type) return found->second;
    move_out(parent, path);
  }
  const auto [first, second] = bits_for(parent, name);
  const bool from_the_start =
      parent.prop != nullptr && !(once_missing_[first] && once_missing_[second]);
  std::string place =
      from_the_start ? fmt::format("{}/{}", parent.prop->path, name) : place_in_wings();
  if (!from_the_start) add_step_(Op::rename, place, path);
  NodeRef node = make_node(type);
  node->prop = &props_.emplace_back(Prop{.path = std::move(place), .type = type});
  parent.children.emplace(name, node);
  return node;
}

void Tree::move_out(Node& parent, std::string_view path) {
  const auto found = parent.children.find(last_name(path));
  if (found != parent.children.end() && found->second->type == Type::directory) {
    add_step_(Op::rename, path, place_in_wings());
  } else if (found != parent.children.end()) {
    add_step_(Op::unlink, path, {});
  }
  erase(parent, last_name(path));
}

void Tree::erase(Node& parent, std::string_view name) {
  if (parent.prop != nullptr) {
    for (const size_t bit : bits_for(parent, name)) once_missing_[bit] = true;
  }
  const auto found = parent.children.find(name);
  if (found != parent.children.end()) parent.children.erase(found);
}

std::string Tree::place_in_wings() {
  if (last_in_wings_ == 0) props_.push_back({.path = std::string(wings), .type = Type::directory});
  return fmt::format("{}/{}", wings, ++last_in_wings_);
}

std::array<size_t, 2> Tree::bits_for(const Node& parent, std::string_view name) const {
  const size_t hash = std::hash<std::string_view>{}(name) ^ (parent.id * 0x9e3779b97f4a7c15);
  return {hash % once_missing_.size(), std::rotr(hash, 32) % once_missing_.size()};
}

}  // namespace weft::replay
