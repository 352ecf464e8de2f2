#pragma once

#include <deque>
#include <map>

#include "client/core/file/file.h"

namespace weft::client {

// Notices programs that read a directory's files one after another, in the order of its listing or
// of their names, and fetches the small files that come next.
class Walks : Pinned {
 public:
  explicit Walks(Client& client) : client_(client) {}

  // The file of that name is being read from its start.
  void note_read(InodeId directory, const std::string& name, Requester reader);

 private:
  struct Walk {
    std::string last;
    int listed_streak = 0;  // How often in a row a name came after the last, in either order.
    int sorted_streak = 0;
    std::vector<Page::Item> ahead;  // The files to come, once the order is clear; the next is last.
    size_t started = 0;             // How many of those are being fetched.
    std::deque<FileRef> kept;
    bool aged = false;
  };

  [[nodiscard]] std::vector<Page::Item> files_after(InodeId directory, const std::string& name,
                                                    bool sorted) const;
  Task<> fetch(InodeId directory, InodeId id, Requester reader);
  Task<> keep_dropping_idle();

  Client& client_;
  std::map<InodeId, Walk> walks_;
  bool dropping_ = false;
};

}  // namespace weft::client
