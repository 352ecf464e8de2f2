#include "client/core/file/file.h"

#include "client/core/client.h"
#include "common/posix/time.h"

namespace weft::client {

File::File(Client& client, InodeRef inode)
    : client_(client),
      inode_(std::move(inode)),
      hold_(client.session, id()),
      write_behind_(client.targets, client.session, [this] { return shared_from_this(); }),
      read_ahead_(client.targets, [this] { return data_cache(); }) {}

File::~File() { client_.files.forget(id()); }

void File::observe(const pb::Inode& inode) {
  if (inode.version() <= inode_->version() || inode.abridged()) return;
  const uint64_t from = inode_->data_version();
  if (inode.data_id() != inode_->data_id()) read_ahead_.clear();
  inode_ = std::make_shared<const pb::Inode>(inode);
  if (inode.data_version() == from) return;

  const bool own = inode.data_version() == own_data_version_;
  read_ahead_.clear();
  client_.kernel.data_changed(id(), from, inode.data_version(), own);
}

Attributes File::overlay(Attributes attributes) const {
  if (S_ISREG(inode_->mode()) && inode_->version() > attributes.inode->version()) {
    attributes = attributes_of(inode_);
  }
  if (unpublished_.count == 0) return attributes;

  attributes.size = std::max(attributes.size, unpublished_.end);
  attributes.mtime = unpublished_.time;
  attributes.ctime = later_of(attributes.ctime, unpublished_.time);
  attributes.allocated_bytes +=
      write_behind_.buffered_bytes() + std::max<int64_t>(write_behind_.receipt().added_bytes, 0);
  if (unpublished_.inline_data) attributes.allocated_bytes = block_size;
  return attributes;
}

Task<Status> File::refresh() {
  WEFT_CO_ASSIGN(const InodeRef inode, co_await client_.metadata.inode(id(), true));
  observe(*inode);
  co_return {};
}

const std::string* File::inline_content() const {
  if (unpublished_.striped || inode_->content() != pb::Inode::INLINE) return nullptr;
  return unpublished_.inline_data ? &*unpublished_.inline_data : &inode_->inline_data();
}

void File::release_buffers() {
  write_behind_.send_all();
  read_ahead_.clear();
}

// What lets a reader on one node follow a writer on another while both keep the file open.
Task<> File::tend() {
  if (!S_ISREG(inode_->mode()) || std::exchange(tending_, true)) co_return;
  const FileRef keep = shared_from_this();
  read_ahead_.drop_unused();
  // A write's failure is kept for close, and a failed refresh is tried again next time.
  if (unpublished_.count > 0) std::ignore = co_await publish();
  if (hold_.mode() != pb::Hold::EXCLUSIVE_WRITE) std::ignore = co_await refresh();
  tending_ = false;
}

void File::roll_back(const pb::ReclaimReply::Loss& loss) {
  const bool data_lost = !loss.has_data_version() || loss.data_version() < inode_->data_version();
  if (!failure_ && written_ && (data_lost || unpublished_.count > 0)) {
    failure_ =
        fail(EIO, "the shard of inode {} has lost unsynced changes to it", inode_->id()).error();
  }
  hold_.stop_writing();
  read_ahead_.clear();
  // Whatever the shard says next is the truth, however old its version.
  auto outdated = std::make_shared<pb::Inode>(*inode_);
  outdated->set_version(0);
  inode_ = std::move(outdated);
}

void File::session_lost() {
  if (!failure_ && (unpublished_.count > 0 || !locks_.empty())) {
    failure_ =
        fail(EIO, "the session ended while inode {} was written or locked", inode_->id()).error();
  }
  locks_ = {};
  hold_.forfeit();
}

}  // namespace weft::client
