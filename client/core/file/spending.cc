#include "client/core/file/spending.h"

#include "client/core/client.h"

namespace weft::client {
namespace {

constexpr Duration poll_interval = 1ms;

// No write below this needs new space.
uint64_t allocated_to(const pb::Inode& inode) {
  const uint64_t end = round_up(inode.size(), block_size);
  return charged_bytes(inode) == end ? end : 0;
}

// A file's failure is kept for its close.
Task<> publish_all(Client* client, AllowanceRef allowance) {
  const uint64_t before = allowance->published;
  std::vector<FileRef> files;
  for (const InodeId id : allowance->files) files.push_back(client->files.find(id));
  TaskGroup publishes;
  for (const FileRef& file : files) publishes.start(file->publish());
  std::ignore = co_await publishes.join();
  // What is left has been admitted, and still waits for a buffer.
  if (allowance->published == before) co_await sleep_for(poll_interval);
}

Task<> publish_in_background(Client* client, AllowanceRef allowance) {
  if (std::exchange(allowance->publishing, true)) co_return;
  co_await yield();
  co_await publish_all(client, allowance);
  allowance->publishing = false;
}

}  // namespace

void Spending::hear(const Standings& standings) {
  std::vector<AllowanceRef> heard;
  for (const pb::Standing& standing : standings) {
    AllowanceRef allowance = client_.quotas.allowance(AccountId{standing.account()});
    const uint64_t limit = standing.limit().bytes();
    allowance->room = std::min(allowance->room, room_under(limit, standing.used().bytes()));
    allowance->step = byte_step(limit);
    heard.push_back(std::move(allowance));
  }
  if (heard != allowances_) move_to(std::move(heard));
}

void Spending::move_to(std::vector<AllowanceRef> allowances) {
  for (const AllowanceRef& old : allowances_) {
    old->buffered -= admitted_ - settled_;
    old->granted -= granted_;
    old->files.erase(inode_);
  }
  allowances_ = std::move(allowances);
  for (const AllowanceRef& allowance : allowances_) {
    allowance->buffered += admitted_ - settled_;
    allowance->granted += granted_;
    if (admitted_ > settled_) allowance->files.insert(inode_);
  }
}

Task<Status> Spending::admit_write(InodeRef inode, uint64_t start, uint64_t end) {
  uint64_t first = std::max(round_down(start, block_size), allocated_to(*inode));
  const uint64_t last = round_up(end, block_size);
  const bool continues = run_start_ <= first && first <= run_end_;
  if (continues) first = run_end_;
  if (last <= first) co_return {};

  const uint64_t bytes = last - first;
  WEFT_CO_TRY(co_await await_room(bytes, true));
  if (first != run_end_) run_start_ = first;
  run_end_ = last;
  admitted_ += bytes;
  for (const AllowanceRef& allowance : allowances_) {
    allowance->buffered += bytes;
    allowance->files.insert(inode_);
    // Early, so that a stream of writes need not stop.
    if (allowance->buffered > allowance->step / 2)
      spawn(publish_in_background(&client_, allowance));
  }
  co_return {};
}

Task<Result<uint64_t>> Spending::admit_grant(InodeRef inode, pb::WritePlan plan) {
  const uint64_t end = round_up(std::min(plan.end(), max_file_size), block_size);
  const uint64_t bytes =
      is_limited() ? std::min(plan.bytes(), room_under(end, allocated_to(*inode))) : 0;
  if (bytes > 0) WEFT_CO_TRY(co_await await_room(bytes, false));
  ++open_grants_;
  granted_ += bytes;
  for (const AllowanceRef& allowance : allowances_) allowance->granted += bytes;
  co_return bytes;
}

void Spending::settle(uint64_t admitted) {
  const uint64_t bytes = room_under(admitted, settled_);
  settled_ += bytes;
  run_start_ = run_end_ = 0;  // A truncate or a punch may follow.
  for (const AllowanceRef& allowance : allowances_) {
    allowance->buffered -= bytes;
    allowance->published += bytes;
    if (settled_ == admitted_) allowance->files.erase(inode_);
  }
}

void Spending::end_grant(uint64_t bytes) {
  if (open_grants_ == 0) return;
  bytes = --open_grants_ == 0 ? granted_ : std::min(bytes, granted_);
  granted_ -= bytes;
  for (const AllowanceRef& allowance : allowances_) {
    allowance->granted -= bytes;
    allowance->published += bytes;
  }
}

bool Spending::end_all_grants() {
  if (open_grants_ == 0) return false;
  open_grants_ = 1;
  end_grant(granted_);
  return true;
}

// When this returns, every allowance has the room at once.
Task<Status> Spending::await_room(uint64_t bytes, bool to_buffer) {
  const auto lacks_room = [bytes](const AllowanceRef& one) { return !one->has_room(bytes); };
  const auto is_backed_up = [bytes, to_buffer](const AllowanceRef& one) {
    return to_buffer && one->buffered > 0 && one->buffered + bytes > one->step;
  };
  while (true) {
    if (const auto full = std::ranges::find_if(allowances_, lacks_room);
        full != allowances_.end()) {
      WEFT_CO_TRY(co_await find_room(*full, bytes));
    } else if (const auto slow = std::ranges::find_if(allowances_, is_backed_up);
               slow != allowances_.end()) {
      co_await publish_all(&client_, *slow);
    } else {
      co_return {};
    }
  }
}

Task<Status> Spending::find_room(AllowanceRef allowance, uint64_t bytes) {
  WEFT_CO_TRY(co_await ask(allowance));
  // Some of what is buffered may turn out to take no space.
  if (!allowance->has_room(bytes) && allowance->buffered > 0) {
    co_await publish_all(&client_, allowance);
    WEFT_CO_TRY(co_await ask(allowance));
  }
  if (allowance->has_room(bytes)) co_return {};
  co_return fail(EDQUOT, "the quota of {} has no room for {} more bytes",
                 name_of(allowance->account), bytes);
}

Task<Status> Spending::ask(AllowanceRef allowance) {
  // The answer may or may not count what is published meanwhile, and only a second can tell.
  for (int asked = 1;; ++asked) {
    const uint64_t before = allowance->published;
    WEFT_CO_ASSIGN(const pb::Standing standing,
                   co_await client_.quotas.standing(allowance->account, home_of(inode_)));
    const uint64_t meanwhile = allowance->published - before;
    const uint64_t limit = standing.limit().bytes();
    allowance->room =
        limit == 0 ? UINT64_MAX : room_under(limit, standing.used().bytes() + meanwhile);
    if (meanwhile == 0 || asked == 2) co_return {};
  }
}

}  // namespace weft::client
