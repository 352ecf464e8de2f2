#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "client/core/names/name_filter.h"
#include "common/layout/partition.h"

namespace weft::client {

// What a name leads to. Inode 0 says that it does not exist.
struct Referent {
  InodeId inode{};
  uint32_t type = 0;
};

// A stretch of a directory, in hash order.
struct Page {
  struct Item {
    uint64_t hash = 0;
    std::string name;
    Referent referent;
  };

  std::vector<Item> items;
  uint64_t next_hash = 0;  // Above max_name_hash at the end.
};

// What the client knows of the names in one partition, for as long as it holds their lease.
class KnownNames {
 public:
  // Nothing, if only the shard can tell.
  [[nodiscard]] std::optional<Referent> find(std::string_view name) const;
  [[nodiscard]] std::optional<Page> page(uint64_t from_hash) const;

  void set(const pb::Entry& entry);
  void set_partition(const pb::Partition& partition);

  // The name has changed, in a way that we do not know.
  void forget(std::string_view name);

  // Every name with a hash from `from` up to, but not including, `end` has been set.
  void mark_listed(uint64_t from, uint64_t end);

  // Counts a name that the shard had to say was absent. Once such round trips have cost about what
  // a filter would, gives a new one, for the caller to fill.
  std::shared_ptr<NameFilter> note_absent();

  // Counts a name that the shard had to find. Says, once, that a listing would now be cheaper.
  bool note_found();

  // Keeps the filter, which is small and dear.
  void shrink();

  [[nodiscard]] size_t bytes() const { return bytes_ + (filter_ ? filter_->bytes() : 0); }

 private:
  using Key = std::pair<uint64_t, std::string>;

  [[nodiscard]] bool is_listed(uint64_t hash) const;

  std::map<Key, Referent> names_;
  size_t bytes_ = 0;
  std::optional<HashRange> range_;
  uint64_t entries_ = 0;
  uint64_t listed_end_ = 0;  // All of the range's names below this hash are in names_.
  std::shared_ptr<NameFilter> filter_;
  uint64_t absent_trips_ = 0;
  uint64_t found_trips_ = 0;
};

}  // namespace weft::client
