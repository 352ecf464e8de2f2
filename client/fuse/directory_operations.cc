#include "client/fuse/filesystem.h"

namespace weft::fuse {
namespace {

// Fills a reply to readdir. An entry's offset is where the listing goes on after it.
class Listing {
 public:
  explicit Listing(size_t room) : bytes_(room, '\0') {}

  bool add(const char* name, client::Referent referent, uint64_t next_offset) {
    struct stat status{};
    status.st_ino = raw(referent.inode);
    status.st_mode = referent.type;
    const size_t room = bytes_.size() - used_;
    const size_t size = fuse_add_direntry(nullptr, &bytes_[used_], room, name, &status,
                                          static_cast<off_t>(next_offset));
    if (size <= room) used_ += size;
    return size <= room;
  }

  [[nodiscard]] std::string_view bytes() const { return {bytes_.data(), used_}; }

 private:
  std::string bytes_;
  size_t used_ = 0;
};

// Says whether all of the page from that hash on has fitted.
bool add_page(const client::Page& page, uint64_t from_hash, Listing& listing) {
  const auto& items = page.items;
  for (auto item = std::ranges::lower_bound(items, from_hash, {}, &client::Page::Item::hash);
       item != items.end(); ++item) {
    // Between names that share a hash, a listing would rather repeat one than skip one.
    const bool shared = item + 1 != items.end() && (item + 1)->hash == item->hash;
    if (!listing.add(item->name.c_str(), item->referent, item->hash + (shared ? 0 : 1)))
      return false;
  }
  return true;
}

}  // namespace

Task<Status> Filesystem::opendir(Request& request, InodeId inode, Info info) {
  WEFT_CO_TRY(co_await check_squashed(request, inode, R_OK));
  Result<client::FileRef> file = co_await client_.files.open(inode);
  if (!file) {
    WEFT_CO_ASSIGN(client::InodeRef remains, remains_of(inode, file.error()));
    file = client_.files.add(std::move(remains));
  }
  add_handle(request, *std::move(file), info);
  if (!request.reply(fuse_reply_open, &info)) co_await close_handle(info);
  co_return {};
}

Task<Status> Filesystem::readdir(Request& request, InodeId inode, size_t room, off_t offset,
                                 Info info) {
  const HandleRef handle = handle_of(info);
  Listing listing(room);
  auto hash = static_cast<uint64_t>(offset);
  if (hash < min_name_hash) {
    handle->page = {};  // A rewound listing starts afresh.
    if (hash == 0) listing.add(".", {inode, S_IFDIR}, 1);
    listing.add("..", {InodeId{handle->file->inode()->parent()}, S_IFDIR}, min_name_hash);
    hash = min_name_hash;
  }

  // One round trip at most once there is something to show, so the first names come at once.
  for (bool shown = false; hash <= max_name_hash; hash = handle->page.next_hash) {
    if (hash < handle->page_start || hash >= handle->page.next_hash) {
      if (shown) break;
      const uint64_t from = hash == min_name_hash ? 0 : hash;
      WEFT_CO_ASSIGN(handle->page, co_await client_.metadata.list(inode, from));
      handle->page_start = hash;
    }
    const size_t before = listing.bytes().size();
    if (!add_page(handle->page, hash, listing)) break;
    shown = listing.bytes().size() > before;
  }
  request.reply(fuse_reply_buf, listing.bytes().data(), listing.bytes().size());
  co_return {};
}

Task<Status> Filesystem::fsyncdir(Request& /*request*/, InodeId inode, int /*data_only*/,
                                  Info /*info*/) {
  return client_.mutations.sync_directory(inode);
}

}  // namespace weft::fuse
