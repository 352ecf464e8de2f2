#include "common/runtime/mailbox.h"

#include <sys/eventfd.h>

#include <memory>

namespace weft {

struct Mailbox::Envelope {
  Letter letter;
  Envelope* next = nullptr;
};

Mailbox::~Mailbox() {
  for (Envelope* left = newest_; left != nullptr;) delete std::exchange(left, left->next);
}

Status Mailbox::attach(EventLoop& loop) {
  bell_ = Descriptor(::eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK));
  if (!bell_) return fail_errno("cannot create an eventfd");
  return loop.add(*this, {bell_.get()});
}

// This writes `newest_` and then reads `asleep_`, and may_sleep() does the reverse. All four are
// sequentially consistent, so one side always sees the other.
void Mailbox::post(Letter letter) {
  auto* envelope = new Envelope{.letter = std::move(letter), .next = newest_};
  while (!newest_.compare_exchange_weak(envelope->next, envelope)) {
  }
  if (asleep_ && asleep_.exchange(false)) ::eventfd_write(bell_.get(), 1);
}

Duration Mailbox::may_sleep() {
  if (!std::exchange(dozed_, true)) asleep_ = true;
  return newest_ == nullptr ? Duration::max() : 0ns;
}

void Mailbox::wake_up() {
  if (std::exchange(dozed_, false) && !asleep_.exchange(false)) ++rings_due_;
  if (eventfd_t rings = 0; rings_due_ > 0 && ::eventfd_read(bell_.get(), &rings) == 0) {
    rings_due_ -= rings;
  }
}

bool Mailbox::poll() {
  wake_up();
  if (newest_ == nullptr) return false;

  Envelope* oldest = nullptr;
  for (Envelope* next = newest_.exchange(nullptr); next != nullptr;) {
    Envelope* envelope = std::exchange(next, next->next);
    envelope->next = std::exchange(oldest, envelope);
  }
  while (oldest != nullptr) {
    const std::unique_ptr<Envelope> envelope(std::exchange(oldest, oldest->next));
    envelope->letter();
  }
  return true;
}

}  // namespace weft
