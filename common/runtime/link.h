#pragma once

#include "common/runtime/pinned.h"

namespace weft {

// A node of a circular list, or its head. It leaves its list when it dies, which is what makes it
// safe to destroy a suspended coroutine.
class Link : Pinned {
 public:
  Link() = default;
  ~Link() { unlink(); }

  [[nodiscard]] bool alone() const { return next_ == this; }
  [[nodiscard]] Link& front() const { return *next_; }
  [[nodiscard]] Link& back() const { return *previous_; }

  // Moves the node from wherever it is to the end of this list.
  void push_back(Link& node) {
    node.unlink();
    node.previous_ = previous_;
    node.next_ = this;
    previous_->next_ = &node;
    previous_ = &node;
  }

  void unlink() {
    previous_->next_ = next_;
    next_->previous_ = previous_;
    previous_ = next_ = this;
  }

 private:
  Link* previous_ = this;
  Link* next_ = this;
};

}  // namespace weft
