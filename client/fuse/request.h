#pragma once

#include <sys/stat.h>

#include <fuse_lowlevel.h>

#include "client/core/names/attributes.h"
#include "client/fuse/trace/span.h"

namespace weft::fuse {

// A request of the kernel's, which gets exactly one reply. If it is dropped unanswered, that is
// EIO. It may be answered early for a caller that was killed, while its operation goes on.
class Request : public Link {
 public:
  // The span, if there is one, hears of the reply, and outlives this.
  Request(fuse_req_t request, bool squash_root, Span* span);
  ~Request() { reply(fuse_reply_err, EIO); }

  [[nodiscard]] const fuse_ctx& caller() const { return caller_; }
  // The caller is root, whom the kernel lets do anything, and caller() gives nobody instead.
  [[nodiscard]] bool squashed() const { return squashed_; }
  [[nodiscard]] client::Creator creator() const;
  [[nodiscard]] bool caller_is_in_group(uint32_t gid) const;
  // A caller who may have capabilities is left to the kernel's judgement.
  [[nodiscard]] bool caller_may_act_as(uint32_t owner) const;
  [[nodiscard]] bool interrupted() const;

  // Calls a fuse_reply_* function. False if nobody was waiting for the reply any more.
  template <class... Parameters>
  bool reply(int (*function)(fuse_req_t, Parameters...),
             std::type_identity_t<Parameters>... arguments) {
    if (request_ == nullptr) return false;
    if (span_ != nullptr) span_->before_reply(arguments...);
    const int refusal = function(std::exchange(request_, nullptr), arguments...);
    if (span_ != nullptr) span_->after_reply();
    return refusal == 0;
  }

  // Unless it has been answered: replies with success, or with an errno that programs understand.
  // Gives that errno, or 0.
  int finish(const Status& status);

  // An xattr's value or list: its size if the caller gave no room, else itself.
  Status reply_sized(std::string_view value, size_t room);

  // Called every so often. From the second time on, lets a caller that was killed go.
  void release_if_killed();

 private:
  fuse_req_t request_;
  Span* span_;
  fuse_ctx caller_;
  bool squashed_;
  bool seen_waiting_ = false;
};

struct stat to_stat(const client::Attributes& attributes);
pb::Time to_time(const timespec& time);

}  // namespace weft::fuse
