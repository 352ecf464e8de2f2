#include "client/core/names/known_names.h"

namespace weft::client {
namespace {

constexpr size_t bytes_per_name = 128;  // A map node, with the allocator's overhead.
constexpr size_t names_per_page = 512;

// How many names a shard sends, as bare hashes or with their inodes, in the time of a round trip.
constexpr uint64_t hashes_per_trip = 1024;
constexpr uint64_t entries_per_trip = 128;
constexpr uint64_t least_trips = 4;

}  // namespace

bool KnownNames::is_listed(uint64_t hash) const {
  return range_ && hash >= range_->first && hash < listed_end_;
}

std::optional<Referent> KnownNames::find(std::string_view name) const {
  const uint64_t hash = name_hash(name);
  for (auto found = names_.lower_bound({hash, {}});
       found != names_.end() && found->first.first == hash; ++found) {
    if (found->first.second == name) return found->second;
  }
  const bool filtered = range_ && hash >= range_->first && hash <= range_->last && filter_ &&
                        filter_->whole && !filter_->may_contain(hash);
  if (filtered || is_listed(hash)) return Referent();
  return std::nullopt;
}

std::optional<Page> KnownNames::page(uint64_t from_hash) const {
  if (!is_listed(from_hash)) return std::nullopt;
  Page page{.items = {}, .next_hash = listed_end_};
  for (auto name = names_.lower_bound({from_hash, {}});
       name != names_.end() && name->first.first < listed_end_; ++name) {
    const auto& [hash, text] = name->first;
    if (page.items.size() >= names_per_page && hash != page.items.back().hash) {
      page.next_hash = hash;
      break;
    }
    if (name->second.inode != InodeId{}) page.items.push_back({hash, text, name->second});
  }
  return page;
}

void KnownNames::set(const pb::Entry& entry) {
  Key key(name_hash(entry.name()), entry.name());
  const size_t size = bytes_per_name + entry.name().size();
  if (entry.inode() == 0 && is_listed(key.first)) {
    bytes_ -= names_.erase(key) * size;
    return;
  }
  const uint64_t hash = key.first;
  const Referent referent{.inode = InodeId{entry.inode()}, .type = entry.type()};
  if (names_.insert_or_assign(std::move(key), referent).second) bytes_ += size;
  if (entry.inode() != 0 && filter_ && !filter_->may_contain(hash)) {
    filter_->add(hash);
    if (filter_->is_full()) filter_.reset();
  }
}

void KnownNames::set_partition(const pb::Partition& partition) {
  range_ = HashRange{.first = partition.first_hash(), .last = partition.last_hash()};
  entries_ = partition.entries();
  if (entries_ == 0) listed_end_ = partition.last_hash() + 1;
}

void KnownNames::forget(std::string_view name) {
  const uint64_t hash = name_hash(name);
  bytes_ -= names_.erase({hash, std::string(name)}) * (bytes_per_name + name.size());
  listed_end_ = std::min(listed_end_, hash);
  if (filter_) filter_->add(hash);
}

void KnownNames::mark_listed(uint64_t from, uint64_t end) {
  if (range_ && from <= std::max(listed_end_, range_->first)) {
    listed_end_ = std::max(listed_end_, end);
  }
}

std::shared_ptr<NameFilter> KnownNames::note_absent() {
  if (filter_ || ++absent_trips_ <= entries_ / hashes_per_trip) return nullptr;
  absent_trips_ = 0;
  filter_ = std::make_shared<NameFilter>(entries_);
  return filter_;
}

bool KnownNames::note_found() {
  return ++found_trips_ == least_trips + (entries_ / entries_per_trip);
}

void KnownNames::shrink() {
  names_.clear();
  bytes_ = 0;
  listed_end_ = 0;
}

}  // namespace weft::client
