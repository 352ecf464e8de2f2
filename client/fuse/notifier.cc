#include "client/fuse/notifier.h"

namespace weft::fuse {

void Notifier::connect(fuse_session* session, bool can_expire) {
  session_ = session;
  can_expire_ = can_expire;
}

Task<> Notifier::disconnect() {
  session_ = nullptr;
  while (running_ > 0) co_await returned_.wait();
}

Task<bool> Notifier::call(BlockingPool* pool, std::function<int(fuse_session*)> notification) {
  if (session_ == nullptr) co_return false;
  ++running_;
  const Status status =
      co_await pool->run([notification = std::move(notification), session = session_]() -> Status {
        if (const int code = -notification(session); code != 0) return fail(code);
        return {};
      });
  --running_;
  returned_.wake_all();
  co_return status.has_value();
}

void Notifier::drop_attributes(InodeId inode) {
  if (session_ != nullptr) fuse_lowlevel_notify_inval_inode(session_, node_of(inode), -1, 0);
}

Task<bool> Notifier::drop_pages(InodeId inode, uint64_t offset, uint64_t length) {
  return call(pools_.pages, [=, node = node_of(inode)](fuse_session* session) {
    return fuse_lowlevel_notify_inval_inode(session, node, static_cast<off_t>(offset),
                                            static_cast<off_t>(length));
  });
}

Task<bool> Notifier::expire_entry(InodeId parent, std::string name) {
  if (!can_expire_) co_return false;
  co_return co_await call(pools_.entries, [=, node = node_of(parent)](fuse_session* session) {
#if FUSE_VERSION >= FUSE_MAKE_VERSION(3, 16)
    return fuse_lowlevel_notify_expire_entry(session, node, name.data(), name.size());
#else
    return fuse_lowlevel_notify_expire_entry(session, node, name.data(), name.size(),
                                             FUSE_LL_EXPIRE_ONLY);
#endif
  });
}

Task<bool> Notifier::drop_entry(InodeId parent, std::string name) {
  return call(pools_.entries,
              [node = node_of(parent), name = std::move(name)](fuse_session* session) {
                return fuse_lowlevel_notify_inval_entry(session, node, name.data(), name.size());
              });
}

}  // namespace weft::fuse
