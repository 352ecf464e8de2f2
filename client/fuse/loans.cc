// How long the kernel may keep a name or attributes without asking again. A loan never outlasts the
// lease behind it, unless the inode is sealed.

#include "client/fuse/filesystem.h"

namespace weft::fuse {

// The kernel asks again for a file's name at every use, so only directories' names are lent. Their
// attributes are lent by getattr alone, when the kernel has the inode that we may have to tell.
fuse_entry_param Filesystem::lend_entry(InodeId parent, const std::string& name,
                                        const client::Attributes& attributes) {
  fuse_entry_param entry{.ino = attributes.inode->id(), .attr = to_stat(attributes)};
  if (!S_ISDIR(entry.attr.st_mode)) {
    kernel_.places.found_other({parent, name});
    entry.attr_timeout = lend_attributes(attributes);
    return entry;
  }
  const InodeId directory{entry.ino};
  const Duration timeout = client_.cache.lend_place(parent, name, directory, KernelPlaces::timeout);
  kernel_.places.found_directory({parent, name}, directory, timeout);
  kernel_.places.note_shown(*attributes.inode, attributes.mtime);
  entry.entry_timeout = in_seconds(timeout);
  return entry;
}

double Filesystem::lend_attributes(const client::Attributes& attributes) {
  unchecked_creates_.erase(InodeId{attributes.inode->id()});
  if (!attributes.leased) return 0;
  const pb::Inode& inode = *attributes.inode;
  const Duration loan = client_.cache.lend_attributes(inode, KernelCaches::attribute_timeout);
  if (loan == 0s || !inode.sealed()) return in_seconds(loan);
  return in_seconds(std::max(loan, sealed_loan(InodeId{inode.id()})));
}

// These loans are never taken back. A shard keeps an inode as it is for its cache time after it has
// recalled the lease, so all that is lent must come from the cache, at one moment.
Duration Filesystem::sealed_loan(InodeId id) {
  const client::InodeRef inode = client_.cache.inode(id);
  return inode && inode->sealed() ? inode->cache_seconds() * 1s : 0s;
}

// A sealed inode keeps all its names, and a sealed directory gains none.
Duration Filesystem::sealed_loan(InodeId parent, const std::string& name, InodeId id) {
  const Duration loan = sealed_loan(id == InodeId{} ? parent : id);
  if (loan == 0s) return 0s;
  const auto known =
      client_.cache.find(client_.metadata.route(parent, name_hash(name)), parent, name);
  return known && known->inode == id ? loan : 0s;
}

void Filesystem::lend_sealed(InodeId parent, const std::string& name,
                             const client::Attributes& attributes, fuse_entry_param& entry) {
  if (!attributes.leased || !attributes.inode->sealed()) return;
  // A directory's lookup may have waited since it found them.
  if (client_.cache.inode(InodeId{entry.ino}) != attributes.inode) return;
  const double loan = in_seconds(sealed_loan(parent, name, InodeId{entry.ino}));
  entry.entry_timeout = std::max(entry.entry_timeout, loan);
  entry.attr_timeout = std::max(entry.attr_timeout, loan);
}

// Says whether it has replied.
bool Filesystem::lend_absence(Request& request, InodeId parent, const std::string& name) {
  const Duration loan = sealed_loan(parent, name, InodeId{});
  if (loan == 0s) return false;
  const fuse_entry_param entry{.ino = 0, .entry_timeout = in_seconds(loan)};
  request.reply(fuse_reply_entry, &entry);
  return true;
}

}  // namespace weft::fuse
