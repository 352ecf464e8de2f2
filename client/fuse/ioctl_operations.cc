#include <cstring>

#include "client/fuse/control.h"
#include "client/fuse/filesystem.h"
#include "client/fuse/trace/format.h"

namespace weft::fuse {
namespace {

using control::IoctlMessage;

constexpr size_t header_size = offsetof(IoctlMessage, bytes);

template <class Message>
Result<Message> parse_input(std::string_view input, std::string_view what) {
  uint32_t size = UINT32_MAX;
  if (input.size() == sizeof(IoctlMessage)) std::memcpy(&size, input.data(), sizeof size);
  Message message;
  if (size > sizeof IoctlMessage::bytes ||
      !message.ParseFromArray(&input[header_size], static_cast<int>(size))) {
    return fail(EINVAL, "the {} is malformed", what);
  }
  return message;
}

// A failure travels in the reply, which has room for its cause.
template <class Reply>
Status answer(Request& request, const Result<Reply>& result) {
  Reply reply = result.value_or(Reply());
  if (!result) {
    reply.set_error(result.error().code);
    reply.set_cause(result.error().cause);
  }
  IoctlMessage message;
  if (!reply.SerializeToArray(message.bytes.data(), sizeof message.bytes)) return fail(E2BIG);
  message.size = reply.GetCachedSize();
  request.reply(fuse_reply_ioctl, 0, &message, header_size + message.size);
  return {};
}

}  // namespace

Task<Status> Filesystem::ioctl(Request& request, InodeId /*inode*/, unsigned command, Info info,
                               std::string input) {
  if (command == control::start_trace) co_return start_trace(request, info.fh, input);
  if (command == control::read_trace) co_return co_await read_trace(request, info.fh);
  if (command == control::migrate) {
    WEFT_CO_ASSIGN(auto step, parse_input<pb::MigrationStep>(input, "step"));
    co_return answer(request, co_await migrate(request, info, std::move(step)));
  }
  if (command == control::seal) {
    WEFT_CO_ASSIGN(auto step, parse_input<pb::SealStep>(input, "step"));
    co_return answer(request, co_await seal(request, handle_of(info)->file->id(), std::move(step)));
  }
  if (command == control::warm) {
    WEFT_CO_ASSIGN(auto step, parse_input<pb::WarmStep>(input, "step"));
    const HandleRef handle = handle_of(info);
    if (!handle->readable) co_return fail(EBADF);
    co_return answer(request, co_await handle->file->warm(std::move(step)));
  }
  if (command == control::move) {
    WEFT_CO_ASSIGN(auto wish, parse_input<pb::MoveRequest>(input, "request"));
    co_return answer(request, co_await move(request, handle_of(info), std::move(wish)));
  }
  if (command == control::check_closed) {
    const Status closed = co_await client_.files.check_closed(handle_of(info)->file->id());
    if (!closed) co_return answer<pb::IoctlReply>(request, fail(closed.error()));
    co_return answer<pb::IoctlReply>(request, {});
  }
  if (command == control::skip_cache) {
    handle_of(info)->file->skip_cache();
    co_return answer<pb::IoctlReply>(request, {});
  }
  if (command != control::grant_reading && command != control::grant_writing &&
      command != control::publish) {
    request.reply(fuse_reply_err, ENOTTY);
    co_return {};
  }
  Result<pb::Grant> grant =
      co_await serve_side_path(request, handle_of(info), command, std::move(input));
  if (!grant) co_return answer<pb::IoctlReply>(request, fail(grant.error()));
  pb::IoctlReply reply;
  *reply.mutable_grant() = *std::move(grant);
  co_return answer<pb::IoctlReply>(request, std::move(reply));
}

// Gives libweft a grant, or publishes what it wrote under one.
Task<Result<pb::Grant>> Filesystem::serve_side_path(Request& request, HandleRef handle,
                                                    unsigned command, std::string input) {
  if (command == control::grant_reading) {
    if (!handle->readable) co_return fail(EBADF, "the file is not open for reading");
    co_return co_await handle->file->grant_reading();
  }
  if (!handle->writable) co_return fail(EBADF, "the file is not open for writing");
  client::File& file = *handle->file;
  WEFT_CO_TRY(co_await drop_privileges(request, file));
  if (command == control::grant_writing) {
    WEFT_CO_ASSIGN(pb::WritePlan plan, parse_input<pb::WritePlan>(input, "plan"));
    co_return co_await file.grant_writing(std::move(plan));
  }

  WEFT_CO_ASSIGN(pb::Receipt receipt, parse_input<pb::Receipt>(input, "receipt"));
  const Status published = co_await file.publish_receipt(std::move(receipt));
  // Even if that failed, the targets have other bytes than the kernel.
  kernel_.drop_attributes(file.id());
  co_await kernel_.pages.spoil(file.id(), 0, 0);
  WEFT_CO_TRY(published);
  co_return pb::Grant();
}

}  // namespace weft::fuse
