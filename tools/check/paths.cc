#include "tools/check/paths.h"

#include <sys/stat.h>

#include "common/kv/record.h"
#include "common/proto/inode.pb.h"
#include "meta/store/keys.h"

namespace weft::check {
namespace {

struct Name {
  InodeId directory{};
  std::string text;
};
using Names = std::multimap<InodeId, Name>;

std::string unnamed(InodeId id) { return fmt::format("<inode {}>", raw(id)); }

std::string path_to(InodeId id, const Name& last, const Names& names) {
  std::vector<const Name*> way{&last};
  std::set<InodeId> seen{id};
  while (way.back()->directory != root_inode && seen.insert(way.back()->directory).second) {
    const auto above = names.lower_bound(way.back()->directory);
    if (above == names.end() || above->first != way.back()->directory) break;
    way.push_back(&above->second);
  }
  std::string path = way.back()->directory == root_inode ? "" : unnamed(way.back()->directory);
  for (; !way.empty(); way.pop_back()) path += "/" + way.back()->text;
  return path;
}

}  // namespace

Task<Result<std::map<InodeId, std::vector<std::string>>>> paths_of(Snapshot& snapshot,
                                                                   std::set<InodeId> wanted) {
  std::map<InodeId, std::vector<std::string>> paths;
  if (wanted.erase(root_inode) > 0) paths[root_inode] = {"/"};
  if (wanted.empty()) co_return paths;

  Names names;
  const auto note = [&](std::string_view key, std::string_view value) {
    const auto entry = parse_record<pb::Entry>(value);
    if (entry && meta::key::is_entry(key) &&
        (S_ISDIR(entry->type()) || wanted.contains(InodeId{entry->inode()}))) {
      names.emplace(InodeId{entry->inode()},
                    Name{InodeId{key_number(key, 0)}, std::string(meta::key::name_in(key))});
    }
    return Status();
  };
  for (const ShardId shard : snapshot.shards()) {
    WEFT_CO_TRY(co_await snapshot.scan(shard, make_key(meta::key::entry_tag), note));
  }
  for (const InodeId id : wanted) {
    std::vector<std::string>& found = paths[id];
    for (auto [name, end] = names.equal_range(id); name != end; ++name) {
      found.push_back(path_to(id, name->second, names));
    }
    std::ranges::sort(found);
    if (found.empty()) found.push_back(unnamed(id));
  }
  co_return paths;
}

}  // namespace weft::check
