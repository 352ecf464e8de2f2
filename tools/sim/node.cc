#include "tools/sim/node.h"

#include <sys/stat.h>

#include "tools/sim/trial.h"

namespace weft::sim {

using client::FileRef;

Task<Status> Node::start() {
  WEFT_CO_TRY(co_await client_.start());
  for (uint32_t shard = 0; shard < client_.cluster.map().shard_count(); ++shard) {
    WEFT_CO_TRY(co_await client_.session.open(ShardId{shard}));
  }
  co_return {};
}

// The kernel first checks the directory's permissions. It mostly has them, so that costs nothing.
Task<Result<InodeId>> Node::lookup(InodeId directory, std::string name) {
  WEFT_CO_TRY(co_await client_.metadata.stat(directory));
  co_await request();
  WEFT_CO_ASSIGN(const auto found, co_await client_.metadata.lookup(directory, std::move(name)));
  co_return InodeId{found.inode->id()};
}

Task<Result<pb::CreateRequest>> Node::prepare(InodeId directory, std::string name, uint32_t mode) {
  co_await request();  // The last create made the kernel forget the directory's attributes.
  const Result<InodeId> found = co_await lookup(directory, name);
  if (!found.failed_with(ENOENT)) co_return found ? fail(EEXIST) : fail(found.error());
  co_await request();
  co_return co_await client_.mutations.draft(directory, std::move(name), {}, mode);
}

Task<Result<InodeId>> Node::mkdir(InodeId directory, std::string name, bool spread) {
  WEFT_CO_ASSIGN(auto draft, co_await prepare(directory, std::move(name), S_IFDIR | 0755));
  if (spread) draft.mutable_spread()->set_count(-1);
  WEFT_CO_ASSIGN(const auto created, co_await client_.mutations.create(std::move(draft)));
  co_return InodeId{created.attributes.inode->id()};
}

Task<Status> Node::set_layout(InodeId directory, pb::LayoutSpec layout) {
  return client_.mutations.set_layout(directory, std::move(layout));
}

Task<Result<FileRef>> Node::create(InodeId directory, std::string name) {
  WEFT_CO_ASSIGN(auto draft, co_await prepare(directory, std::move(name), S_IFREG | 0644));
  WEFT_CO_ASSIGN(auto created, co_await client_.mutations.create(std::move(draft), true));
  created.file->add_writer();
  co_return std::move(created.file);
}

Task<Result<FileRef>> Node::open(InodeId directory, std::string name, bool to_write) {
  WEFT_CO_ASSIGN(const InodeId inode, co_await lookup(directory, std::move(name)));
  co_await request();
  WEFT_CO_ASSIGN(FileRef file, co_await client_.files.open(inode));
  if (to_write) file->add_writer();
  co_return file;
}

// Each stripe's part of a call comes in a buffer of its own, which the client keeps instead of
// copying. So no buffer is ever written, and none takes memory.
Task<Status> Node::write_zeros(FileRef file, uint64_t offset, uint64_t length) {
  for (const uint64_t end = offset + length; offset < end;) {
    co_await request();
    for (const uint64_t call_end = std::min(offset + call_bytes, end); offset < call_end;) {
      const uint64_t size =
          std::min(piece_at(file->inode()->layout(), offset).length, call_end - offset);
      WEFT_CO_ASSIGN(const BufferRef buffer, co_await client_.targets.take_buffer());
      WEFT_CO_TRY(co_await file->write(
          offset, {.view = {buffer->data(), size}, .owner = buffer, .buffer = buffer}));
      offset += size;
    }
  }
  co_return {};
}

Task<Status> Node::read(FileRef file, uint64_t length) {
  client::ReadPattern pattern;
  for (uint64_t offset = 0; offset < length;) {
    co_await request();
    WEFT_CO_ASSIGN(const auto parts, co_await file->read(offset, call_bytes, pattern));
    if (parts.empty()) co_return fail(EIO, "a file of {} bytes ends at {}", length, offset);
    for (const client::Bytes& part : parts) offset += part.view.size();
  }
  co_return {};
}

Task<Status> Node::sync(FileRef file) {
  co_await request();
  co_return co_await file->sync();
}

// A flush, and then a release.
Task<Status> Node::close(FileRef file) {
  co_await request();
  if (file->is_being_written()) {
    WEFT_CO_TRY(co_await file->publish());
    file->remove_writer();
  }
  co_await request();
  co_return {};
}

}  // namespace weft::sim
