#include "client/core/file/walks.h"

#include "client/core/client.h"

namespace weft::client {
namespace {

// Shuffled reads get this far in order once in 40,000 times, and then waste one look at the names.
constexpr int least_streak = 7;

constexpr size_t files_ahead = 8;
constexpr size_t max_walks = 16;
constexpr size_t max_names = 16384;  // That are put in order at once.
constexpr Duration idle_time = 1s;

}  // namespace

void Walks::note_read(InodeId directory, const std::string& name, Requester reader) {
  if (walks_.size() == max_walks && !walks_.contains(directory)) walks_.erase(walks_.begin());
  Walk& walk = walks_[directory];
  if (!dropping_) spawn(keep_dropping_idle());
  walk.aged = false;
  walk.listed_streak = name_hash(name) > name_hash(walk.last) ? walk.listed_streak + 1 : 0;
  walk.sorted_streak = name > walk.last ? walk.sorted_streak + 1 : 0;
  walk.last = name;

  // A reader that skips files gets none ahead, so that few are ever fetched in vain.
  if (walk.ahead.empty() || walk.ahead.back().name != name) {
    walk.ahead.clear();
    walk.kept.clear();
    walk.started = 0;
    const bool sorted = walk.sorted_streak == least_streak;
    if (sorted || walk.listed_streak == least_streak) {
      walk.ahead = files_after(directory, name, sorted);
    }
    return;
  }
  walk.ahead.pop_back();
  if (walk.started > 0) --walk.started;
  if (walk.ahead.empty()) walk.listed_streak = walk.sorted_streak = 0;
  while (walk.started < std::min(files_ahead, walk.ahead.size())) {
    spawn(fetch(directory,
                walk.ahead.rbegin()[static_cast<ptrdiff_t>(walk.started++)].referent.inode,
                reader));
  }
}

// As far as the names are cached, which a listing or a few lookups will have seen to.
std::vector<Page::Item> Walks::files_after(InodeId directory, const std::string& name,
                                           bool sorted) const {
  std::vector<Page::Item> files;
  size_t seen = 0;
  for (uint64_t hash = sorted ? 0 : name_hash(name) + 1;
       hash <= max_name_hash && seen < max_names;) {
    const KnownNames* known =
        client_.cache.names(client_.metadata.route(directory, hash), directory);
    auto page = known == nullptr ? std::nullopt : known->page(hash);
    if (!page) break;
    seen += page->items.size();
    for (Page::Item& item : page->items) {
      if (!S_ISREG(item.referent.type) || (sorted && item.name <= name)) continue;
      // An empty file is never read.
      const InodeRef inode = client_.cache.inode(item.referent.inode);
      if (!inode || inode->size() > 0) files.push_back(std::move(item));
    }
    hash = page->next_hash;
  }
  if (sorted) std::ranges::sort(files, {}, &Page::Item::name);
  std::ranges::reverse(files);
  return files;
}

// Whoever opens the file meanwhile shares it with us, and so finds its bytes.
Task<> Walks::fetch(InodeId directory, InodeId id, Requester reader) {
  const auto inode = co_await client_.metadata.inode(id, true);
  if (!inode || (*inode)->content() != pb::Inode::STRIPED || (*inode)->size() > chunk_size) {
    co_return;
  }
  const auto file = co_await client_.files.open(id);
  const auto walk = walks_.find(directory);
  if (!file || walk == walks_.end()) co_return;
  (*file)->work_for(reader);
  (*file)->prefetch();
  std::deque<FileRef>& kept = walk->second.kept;
  kept.push_back(*file);
  if (kept.size() > 2 * files_ahead) kept.pop_front();
}

Task<> Walks::keep_dropping_idle() {
  dropping_ = true;
  while (!walks_.empty()) {
    co_await sleep_for(idle_time);
    for (auto walk = walks_.begin(); walk != walks_.end();) {
      walk = std::exchange(walk->second.aged, true) ? walks_.erase(walk) : std::next(walk);
    }
  }
  dropping_ = false;
}

}  // namespace weft::client
