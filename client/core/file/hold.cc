#include "client/core/file/hold.h"

namespace weft::client {

Hold::~Hold() {
  for (const uint64_t token : {open_token_sent_ ? open_token_ : 0, adopted_token_, write_token_}) {
    if (token != 0) session_.release(inode_, token, miscounted_);
  }
}

bool Hold::adopt(uint64_t token) {
  if (registered_) return false;
  adopted_token_ = token;
  registered_ = true;
  return true;
}

void Hold::adopt_for_writing(uint64_t token) {
  write_token_ = token;
  mode_ = pb::Hold::EXCLUSIVE_WRITE;
  registered_ = true;
}

void Hold::describe(pb::ReclaimRequest& request, uint64_t inode_version) {
  const auto add = [&](uint64_t token, Mode mode) {
    pb::Hold& hold = *request.add_holds();
    hold.set_inode(raw(inode_));
    hold.set_token(token);
    hold.set_mode(mode);
    hold.set_version(inode_version);
  };
  add(open_token_, pb::Hold::OPEN);
  open_token_sent_ = true;
  if (mode_ != pb::Hold::OPEN) add(write_token_, mode_);
}

Task<Result<pb::HoldReply>> Hold::acquire(Mode mode, bool keeps_bytes) {
  // A recall of the old token is now answered at once. One of the new token waits for the caller,
  // who therefore gets to write at least once. The old hold keeps the file open meanwhile.
  stop_writing();
  const SessionId session = session_.id();
  const uint64_t token = session_.new_token();
  const uint64_t old_token = std::exchange(write_token_, token);
  pb::Hold request;
  request.set_inode(raw(inode_));
  request.set_token(token);
  request.set_mode(mode);
  request.set_keeps_bytes(keeps_bytes);
  auto reply = co_await session_.call(method::hold_write, home_of(inode_), std::move(request));
  if (reply && session != session_.id()) reply = fail(EKEYEXPIRED, "the session has just ended");

  if (!reply) write_token_ = old_token;
  if (const uint64_t spent = reply ? old_token : token; spent != 0) session_.release(inode_, spent);
  if (!reply) co_return fail(reply.error());
  mode_ = reply->mode();
  sealed_ = reply->sealed();
  registered_ = true;
  co_return reply;
}

void Hold::forfeit() {
  stop_writing();
  registered_ = false;
}

}  // namespace weft::client
