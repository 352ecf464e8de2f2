#include "tools/replay/planner.h"

#include <fcntl.h>
#include <linux/fuse.h>
#include <sys/stat.h>

#include <algorithm>
#include <cstdio>

#include "tools/replay/rules.h"

namespace weft::replay {
namespace {

// Removing a tree takes a descriptor, and a frame of the stack, for each level.
constexpr uint32_t most_depth = 500;

// A prime, since the numbers of inodes have patterns.
constexpr uint64_t most_paths = 1'048'573;

// In place of an inode, for a trace without handles, where each file has one descriptor.
constexpr uint64_t by_node = UINT64_MAX;

Type type_of(uint32_t mode) {
  if ((mode & S_IFMT) == 0) return Type::unknown;
  if (S_ISLNK(mode)) return Type::symlink;
  return S_ISDIR(mode) ? Type::directory : Type::file;
}

bool can_read(uint32_t flags) {
  return (flags & O_ACCMODE) == O_RDONLY || (flags & O_ACCMODE) == O_RDWR;
}
bool can_write(uint32_t flags) {
  return (flags & O_ACCMODE) == O_WRONLY || (flags & O_ACCMODE) == O_RDWR;
}

bool allows(uint32_t flags, const Step& step) {
  if (step.op == Op::read) return can_read(flags);
  return can_write(flags) || !(is_any(step.op, Op::write, Op::fallocate) || truncates(step));
}

// What the trace's own writes do not explain was there before.
void note_size(Node& node, uint64_t size) {
  if (node.prop != nullptr && node.type != Type::directory && size > node.size) {
    node.prop->size = std::max(node.prop->size, size);
  }
}

void note_truncate(Node& node, uint64_t size) {
  node.size = size;
  node.prop = nullptr;
}

}  // namespace

Planner::Planner(Limits limits, std::function<void(const Step&)> emit)
    : emit_(std::move(emit)),
      tree_(limits.filter_bits,
            [this](Op op, std::string_view path, std::string_view to) {
              Step step = added(op, path);
              step.to = to;
              emit_(step);
            }),
      free_slots_(limits.slots) {
  std::ranges::generate(free_slots_, [slot = 0]() mutable { return slot++; });
}

Status Planner::take(Step step) {
  if (step.op == Op::open && step.error == 0 && (step.flags & O_CREAT) != 0) step.op = Op::create;
  if (step.inode != 0 && !goes_by_name(step.op)) {
    recall_path(step);
    if (paths_overlap(step)) step.path.clear();  // A link gives the file a name that it had lost.
  }
  std::optional<std::string_view> reason = reason_to_skip(step);
  if (step.path.empty()) {
    step.path = step.inode != 0 ? fmt::format(".inode-{}", step.inode)
                                : fmt::format(".handle-{}", step.handle);
  }
  if (step.op == Op::statfs) step.path = ".";
  if (!reason && (closes(step.op) || step.op == Op::flush) && find_open(step) == opens_.end()) {
    reason = "closes without an open";
  }
  if (Status possible = check_possible(step); !reason && !possible) {
    if (!step.recorded) return possible;
    reason = path_unknown;  // It did happen, so another node must have moved a directory.
  }
  if (reason) {
    ++plan_.skipped[std::string(*reason)];
    return {};
  }

  if (step.op == Op::symlink) step.to = confined(std::move(step.to));
  current_ = step;
  step.error == 0 ? follow(step) : follow_failure(step);
  if (tree_.is_deeper_than(most_depth)) {
    return fail(EINVAL, "directories nest over {} deep", most_depth);
  }
  if (step.inode != 0 && goes_by_name(step.op)) note_path(step);
  emit_(step);
  ++plan_.operations;
  if (step.time) {
    plan_.first_time = std::min(plan_.first_time.value_or(*step.time), *step.time);
    plan_.last_time = std::max(plan_.last_time, *step.time + step.duration.value_or(0ns));
  }
  return {};
}

Plan Planner::finish() {
  while (!opens_.empty()) close(opens_.begin());
  plan_.props = tree_.take_props();
  return std::move(plan_);
}

void Planner::note_path(const Step& step) {
  const NodeRef node = tree_.find(step.path);
  if (!node) return;
  node->inode = step.inode;
  paths_[step.inode % most_paths] = step.path;
}

// The kernel tells a mount only the inode, so the trace's path may be missing or out of date.
void Planner::recall_path(Step& step) const {
  const auto leads_there = [&](const std::string& path) {
    const NodeRef node = tree_.find(path);
    return node && node->inode == step.inode;
  };
  if (leads_there(step.path)) return;
  const auto noted = paths_.find(step.inode % most_paths);
  if (noted != paths_.end() && leads_there(noted->second)) step.path = noted->second;
}

void Planner::follow(Step& step) {
  switch (step.op) {
    case Op::mkdir:
    case Op::mknod:
    case Op::symlink:
    case Op::link:
      return follow_making(step);
    case Op::rename:
      return follow_rename(step);
    case Op::unlink:
      require_leaf(step.path);
      return tree_.set(step.path, nullptr);
    case Op::rmdir:
      tree_.require_empty_directory(step.path);
      return tree_.set(step.path, nullptr);
    case Op::create:
    case Op::open:
    case Op::opendir:
      return follow_open(step);
    case Op::read:
      return follow_read(step);
    case Op::write:
    case Op::fallocate:
      follow_write(step);
      return;
    case Op::fsync:
    case Op::flush:
      use_handle(step, Type::unknown);
      return;
    case Op::readdir:
    case Op::fsyncdir:
      use_handle(step, Type::directory);
      return;
    case Op::release:
    case Op::releasedir:
      step.slot = remove_open(find_open(step));
      return;
    default:
      return follow_attributes(step);
  }
}

void Planner::follow_failure(Step& step) {
  if (step.error == ENOENT) return tree_.forbid(step.path);
  if (step.error == ENODATA) return follow_attributes(step);
  tree_.require(step.path, Type::unknown);
  step.flags |= O_EXCL;
}

void Planner::follow_making(Step& step) {
  if (step.op == Op::link) {
    NodeRef node = require_leaf(step.path);
    tree_.forbid(step.to);
    return tree_.set(step.to, std::move(node));
  }
  const Type leaf = step.op == Op::symlink ? Type::symlink : Type::file;
  tree_.forbid(step.path);
  tree_.set(step.path, tree_.make_node(step.op == Op::mkdir ? Type::directory : leaf));
}

void Planner::follow_rename(const Step& step) {
  NodeRef moved = tree_.require(step.path, Type::unknown);
  NodeRef other = tree_.find(step.to);
  if ((step.flags & RENAME_EXCHANGE) != 0) {
    other = tree_.require(step.to, Type::unknown);
    tree_.set(step.path, std::move(other));
    return tree_.set(step.to, std::move(moved));
  }
  if (!other || (step.flags & RENAME_NOREPLACE) != 0) {
    tree_.forbid(step.to);
  } else if (moved == other) {
    return;  // Two names of one file, which both stay.
  } else if (moved->type == Type::directory) {
    tree_.require_empty_directory(step.to);
  } else {
    require_leaf(step.path);
    require_leaf(step.to);
  }
  tree_.set(step.path, nullptr);
  tree_.set(step.to, std::move(moved));
}

void Planner::follow_open(Step& step) {
  if (step.op == Op::create) {
    const NodeRef found = tree_.find(step.path);
    if (!found || found->type == Type::directory || found->type == Type::symlink ||
        (step.flags & O_EXCL) != 0) {
      follow_making(step);
    }
  }
  if (step.op == Op::opendir) step.flags = O_RDONLY;
  const NodeRef node =
      tree_.require(step.path, step.op == Op::opendir ? Type::directory : Type::file);
  if ((step.flags & O_TRUNC) != 0) note_truncate(*node, 0);
  note_size(*node, step.size);
  step.file = node->id;
  step.slot = add_open(step, node, step.flags).slot;
}

void Planner::follow_read(Step& step) {
  NodeRef node = use_handle(step, Type::file);
  if (step.bytes == 0) return;
  const uint64_t end = step.offset + step.bytes;
  if (node->prop == nullptr && end > node->size) {
    // Another node wrote these bytes, or their write was not sampled.
    Step write = step;
    write.op = Op::write;
    write.added = true;
    node = follow_write(write);
    emit_(write);
    step.slot = write.slot;
    step.file = write.file;
  }
  if (node->prop == nullptr) return;
  note_size(*node, end);
  node->prop->note_read(step.offset, step.bytes);
}

NodeRef Planner::follow_write(Step& step) {
  NodeRef node = use_handle(step, Type::file);
  if (step.op == Op::write) step.length = step.bytes;
  const bool keeps_size = step.op == Op::fallocate && (step.flags & FALLOC_FL_KEEP_SIZE) != 0;
  if (step.length > 0 && !keeps_size) node->size = std::max(node->size, step.offset + step.length);
  return node;
}

void Planner::follow_attributes(Step& step) {
  NodeRef node;
  if (const Open* open = open_for_attributes(step)) {
    node = open->node;
    step.slot = open->slot;
  } else if (step.op == Op::readlink) {
    node = tree_.require(step.path, Type::symlink);
  } else if (names_xattr(step.op) && step.error == 0) {
    node = require_other_than_symlink(step.path);
  } else {
    node = tree_.require(step.path, truncates(step) ? Type::file : type_of(step.mode));
  }
  step.file = node->id;
  truncates(step) ? note_truncate(*node, step.size) : note_size(*node, step.size);
  if (names_xattr(step.op)) follow_xattr(step, *node);
  if (step.op != Op::setattr || (step.flags & FATTR_MODE) == 0) return;

  // The top stays closed to others, a symlink has no mode, and an owner can always enter.
  if (node->type == Type::unknown) tree_.require(step.path, Type::file);
  if (node == tree_.find(".") || node->type == Type::symlink) step.flags &= ~FATTR_MODE;
  if (node->type == Type::directory) step.mode |= S_IXUSR;
}

// A call such as fstat comes without a handle, and its file may have lost its name.
const Planner::Open* Planner::open_for_attributes(const Step& step) {
  if (is_any(step.op, Op::lookup, Op::readlink, Op::statfs)) return nullptr;
  if (const auto open = find_open(step); step.handle != 0 && open != opens_.end()) {
    return allows(open->second.flags, step) ? &open->second : nullptr;
  }
  if (step.inode == 0) return nullptr;
  const NodeRef named = tree_.find(step.path);
  for (auto open = opens_.lower_bound({step.inode, 0});
       open != opens_.end() && open->first.first == step.inode && open->second.node != named;
       ++open) {
    if (allows(open->second.flags, step)) return &open->second;
  }
  return nullptr;
}

void Planner::follow_xattr(const Step& step, Node& node) {
  const size_t hash = std::hash<std::string>{}(step.to);
  const bool was_set = std::erase(node.xattrs, hash) > 0;
  if (step.op != Op::setxattr && was_set != (step.error == 0)) {
    Step change = added(was_set ? Op::removexattr : Op::setxattr, step.path);
    change.to = step.to;
    change.slot = step.slot;
    change.file = step.file;
    emit_(change);
  }
  if (step.op != Op::removexattr && step.error == 0) node.xattrs.push_back(hash);
}

// Anything but a directory.
NodeRef Planner::require_leaf(const std::string& path) {
  const NodeRef found = tree_.find(path);
  return found && found->type == Type::symlink ? found : tree_.require(path, Type::file);
}

NodeRef Planner::require_other_than_symlink(const std::string& path) {
  const NodeRef found = tree_.find(path);
  return found && found->type == Type::directory ? found : tree_.require(path, Type::file);
}

// Opens the file if the trace has not, or not for this.
NodeRef Planner::use_handle(Step& step, Type type) {
  const auto found = find_open(step);
  Open* open = found == opens_.end() ? nullptr : &found->second;
  if (open != nullptr && type != Type::unknown && type != open->node->type) open = nullptr;
  if (open == nullptr || !allows(open->flags, step)) {
    const NodeRef named = tree_.find(step.path);
    if (type == Type::unknown)
      type = named && named->type == Type::directory ? named->type : Type::file;
    Step opening = added(type == Type::directory ? Op::opendir : Op::open, step.path);
    // A read or a write carries the flags of its open.
    if (is_any(step.op, Op::read, Op::write)) opening.flags = step.flags & ~(O_TRUNC | O_EXCL);
    if (open != nullptr || !allows(opening.flags, step)) {
      opening.flags = (opening.flags & ~O_ACCMODE) | O_RDWR;
    }
    open = &add_open(step, tree_.require(step.path, type), opening.flags);
    opening.slot = open->slot;
    emit_(opening);
  }
  idle_order_.splice(idle_order_.end(), idle_order_, open->turn);
  step.slot = open->slot;
  step.file = open->node->id;
  return open->node;
}

Planner::Opens::iterator Planner::find_open(const Step& step) {
  if (step.handle != 0) return opens_.find({step.inode, step.handle});
  const NodeRef node = tree_.find(step.path);
  return node ? opens_.find({by_node, node->id}) : opens_.end();
}

Planner::Open& Planner::add_open(const Step& step, NodeRef node, uint32_t flags) {
  const Key key = step.handle != 0 ? Key(step.inode, step.handle) : Key(by_node, node->id);
  if (const auto earlier = opens_.find(key); earlier != opens_.end()) close(earlier);
  if (free_slots_.empty()) close(opens_.find(idle_order_.front()));
  const int slot = free_slots_.front();
  free_slots_.pop_front();
  return opens_[key] = {.node = std::move(node),
                        .slot = slot,
                        .flags = flags,
                        .turn = idle_order_.insert(idle_order_.end(), key)};
}

int Planner::remove_open(Opens::iterator open) {
  free_slots_.push_back(open->second.slot);
  idle_order_.erase(open->second.turn);
  opens_.erase(open);
  return free_slots_.back();
}

void Planner::close(Opens::iterator open) {
  Step step = added(Op::release, {});
  step.slot = remove_open(open);
  emit_(step);
}

Step Planner::added(Op op, std::string_view path) const {
  return {Numbers{.op = op,
                  .added = true,
                  .line = current_.line,
                  .thread = current_.thread,
                  .time = current_.time},
          std::string(path),
          {}};
}

}  // namespace weft::replay
