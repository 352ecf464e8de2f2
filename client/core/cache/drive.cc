#include "client/core/cache/drive.h"

#include "common/runtime/log.h"

namespace weft::client {
namespace {

// Far above the queue of a healthy drive.
constexpr Duration patience = 5s;

// So that a sick drive does not stall or fail one read after another.
constexpr Duration rest = 10s;

}  // namespace

Task<Status> CacheDrive::read(uint64_t offset, std::span<char> into, Owner owner) {
  const Status status = co_await run(disk_.read(offset, into), std::move(owner));
  if (!status && !status.failed_with(ETIMEDOUT)) note_error(status.error());
  co_return status;
}

Task<Status> CacheDrive::write(uint64_t offset, std::span<const char> bytes, Owner owner) {
  Status status = co_await run(disk_.write(offset, bytes), std::move(owner));
  if (status || status.failed_with(ETIMEDOUT)) co_return status;
  note_error(status.error());
  if (status.failed_with(EDQUOT)) status.error().code = ENOSPC;
  if (!status.failed_with(ENOSPC)) writes_from_ = now() + rest;
  co_return status;
}

Task<> CacheDrive::reserve(uint64_t offset, uint64_t length) {
  std::ignore = co_await run(disk_.reserve(offset, length), nullptr);
}

Task<> CacheDrive::punch_from(uint64_t offset) {
  for (const uint64_t end = disk_.size().value_or(0); offset < end; offset += Disk::zone_size) {
    const uint64_t length = std::min(Disk::zone_size, end - offset);
    if (!co_await run(disk_.punch(offset, length), nullptr)) co_return;
  }
}

void CacheDrive::note_error(const Error& error) {
  ++errors_;
  last_error_ = error.message();
  log::warning("reads go round the cache: {}", last_error_);
}

Task<Status> CacheDrive::run(Task<Status> work, Owner owner) {
  // Each call that is running ends or becomes overdue.
  while (readable() && running_ >= depth_) co_await room_.wait();
  if (!readable()) co_return fail(ETIMEDOUT, "{}", last_error_);

  const auto call = std::make_shared<Call>();
  call->owner = std::move(owner);
  spawn(carry_out(std::move(work), call));
  if (!call->status) co_await call->ended.wait_until(now() + patience);
  if (call->status) co_return *call->status;

  call->overdue = true;
  if (++overdue_ == 1) {
    note_error({ETIMEDOUT, fmt::format("its drive has not answered for {} s", patience / 1s)});
  }
  room_.wake_all();
  co_return fail(ETIMEDOUT, "{}", last_error_);
}

Task<> CacheDrive::carry_out(Task<Status> work, std::shared_ptr<Call> call) {
  // If the task is destroyed, a local goes before the parameters, and so before the memory.
  Task<Status> running = std::move(work);
  ++running_;
  call->status = co_await running;
  --running_;
  if (call->overdue) {
    --overdue_;
    reads_from_ = now() + rest;
  }
  call->ended.wake_all();
  room_.wake_one();
}

}  // namespace weft::client
