#pragma once

#include <algorithm>
#include <deque>
#include <memory>
#include <string>

#include "client/fuse/trace/format.h"

namespace weft::fuse {

// The records that one reader has yet to take. It holds memory only while the reader is behind.
// Once it is full, new records are counted and dropped, so a reader never slows the mount.
class Backlog {
 public:
  static constexpr size_t max_pages = 512;  // 8 MiB.

  using Page = std::unique_ptr<control::TracePage>;

  void add(control::TraceEntry entry, std::string_view op, std::string_view path,
           std::string_view to) {
    const size_t most = control::max_packed_size + op.size() + path.size() + to.size();
    if (most > capacity || !make_room(most)) {
      ++dropped_;
      return;
    }
    if (entry.lacks_job()) pages_lacking_jobs_ = pages_.size();
    const size_t shared = shared_size(path, last_path_);
    const std::string_view rest = path.substr(shared);
    if (shared < last_path_.size() || !rest.empty()) last_path_ = path;
    entry.op_size = op.size();
    entry.path_shared = shared;
    entry.path_size = rest.size();
    entry.to_size = to.size();

    control::TracePage& page = *pages_.back();
    char* end = control::pack(entry, &page.bytes[page.size]);
    for (const std::string_view text : {op, rest, to}) end += text.copy(end, text.size());
    page.size = end - page.bytes.data();
  }

  [[nodiscard]] bool oldest_may_lack_jobs() const { return pages_lacking_jobs_ > 0; }

  // The oldest page, or an empty one.
  Page take() {
    if (pages_.empty()) add_page();
    Page page = std::move(pages_.front());
    pages_.pop_front();
    if (pages_lacking_jobs_ > 0) --pages_lacking_jobs_;
    page->dropped = std::exchange(dropped_, 0);
    page->pages_left = pages_.size();
    return page;
  }

 private:
  static constexpr size_t capacity = sizeof control::TracePage::bytes;

  static size_t shared_size(std::string_view one, std::string_view other) {
    constexpr size_t word = sizeof(uint64_t);
    const size_t most = std::min(one.size(), other.size());
    size_t size = 0;
    while (size + word <= most && std::memcmp(&one[size], &other[size], word) == 0) size += word;
    while (size < most && one[size] == other[size]) ++size;
    return size;
  }

  bool make_room(size_t size) {
    if (!pages_.empty() && pages_.back()->size + size <= capacity) return true;
    if (pages_.size() == max_pages) return false;
    add_page();
    return true;
  }

  void add_page() {
    pages_.push_back(std::make_unique_for_overwrite<control::TracePage>());
    last_path_.clear();
  }

  std::deque<Page> pages_;
  std::string last_path_;          // In the last page.
  size_t pages_lacking_jobs_ = 0;  // Up to the last page with such an entry.
  uint64_t dropped_ = 0;
};

}  // namespace weft::fuse
