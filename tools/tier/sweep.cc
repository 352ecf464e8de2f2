// One pass of a directory's policy. This mover walks the tree, and each file's own mover moves it.
#include "client/core/file/tier.h"
#include "tools/tier/rules.h"
#include "tools/tier/site.h"

namespace weft::tier {
namespace {

constexpr size_t width = 32;

// The least recently used files are remembered, for fullness. The next pass takes the next.
constexpr size_t max_candidates = 50'000;

class Sweep : Pinned {
 public:
  Sweep(client::Client& client, client::InodeRef top)
      : client_(client), top_(std::move(top)), policy_(top_->attachment().policy()) {}

  Task<Status> run();

 private:
  struct Found {
    InodeId inode{};
    std::string path;
    bool archived = false;
    uint64_t bytes = 0;
    uint64_t copies = 1;
  };

  Task<Status> walk(InodeId directory, std::string path);
  Task<> consider(const pb::Inode& inode, std::string path);
  Task<Status> make_room(const pb::Usage& usage);
  Task<Status> act(Found file, Due due, Semaphore::Permit turn);
  [[nodiscard]] bool is_given_up() const { return outages_ >= max_outages; }

  client::Client& client_;
  client::InodeRef top_;
  const pb::TierPolicy& policy_;
  std::map<std::tuple<int64_t, uint32_t, InodeId>, Found> candidates_;  // By last use.
  uint64_t resident_bytes_ = 0;
  uint64_t freed_bytes_ = 0;  // With copies.
  int outages_ = 0;
  Semaphore window_{width};
  TaskGroup moves_;
};

Task<Status> Sweep::run() {
  // Before anything is freed, since the targets tell of that a while later.
  pb::Usage usage;
  if (policy_.has_release_above_percent()) {
    WEFT_CO_ASSIGN(usage, co_await client_.usage());
  }
  const Status walked = co_await walk(InodeId{top_->id()}, "");
  WEFT_CO_TRY(co_await moves_.join());
  WEFT_CO_TRY(walked);
  co_return co_await make_room(usage);
}

Task<Status> Sweep::walk(InodeId directory, std::string path) {
  for (uint64_t hash = 0; hash <= max_name_hash && !is_given_up();) {
    const auto page = co_await client_.metadata.list(directory, hash);
    if (page.failed_with(ENOENT) || page.failed_with(ESTALE)) break;
    WEFT_CO_TRY(page);
    hash = page->next_hash;
    for (const auto& item : page->items) {
      const auto inode = co_await client_.metadata.inode(item.referent.inode);
      if (inode.failed_with(ESTALE)) continue;
      WEFT_CO_TRY(inode);
      const pb::Inode& found = **inode;
      if (S_ISREG(found.mode())) {
        co_await consider(found, path + item.name);
      } else if (S_ISDIR(found.mode()) && !found.has_attachment() &&
                 path.size() < s3::max_key_size) {
        WEFT_CO_TRY(co_await walk(item.referent.inode, path + item.name + "/"));
      }
    }
    co_await yield();  // A cached tree would never suspend.
  }
  co_return {};
}

Task<> Sweep::consider(const pb::Inode& inode, std::string path) {
  Found file{.inode = InodeId{inode.id()},
             .path = std::move(path),
             .archived = is_archived(inode),
             .bytes = charged_bytes(inode) + (inode.abridged() ? block_size : 0)};
  if (const auto groups = groups_reached(inode); !groups.empty()) {
    const pb::Copies* copies = client_.cluster.map().copies_of(groups.front());
    if (copies != nullptr) file.copies = copies->members_size();
  }
  const pb::Time used = last_use(inode);
  const std::tuple order(used.seconds(), used.nanoseconds(), file.inode);
  if (candidates_.contains(order)) co_return;  // By another of its names.
  resident_bytes_ += file.bytes;

  const Due due = due_by_age(policy_, inode, file_time_now());
  const bool by_fullness = policy_.has_release_above_percent() || policy_.has_release_above_bytes();
  if (by_fullness && file.bytes > 0 && due != Due::release && !is_lost(inode)) {
    candidates_.emplace(order, file);
    if (candidates_.size() > max_candidates) candidates_.erase(std::prev(candidates_.end()));
  }
  if (due == Due::nothing) co_return;
  moves_.start(act(std::move(file), due, co_await window_.acquire()));
}

// In rounds, since some files turn out to be open or to have no object.
Task<Status> Sweep::make_room(const pb::Usage& usage) {
  const uint64_t to_free = cluster_excess(policy_, usage);
  const uint64_t excess = policy_.has_release_above_bytes()
                              ? excess_over(policy_.release_above_bytes(), resident_bytes_)
                              : 0;
  const uint64_t to_keep = room_under(resident_bytes_, excess);
  while (!is_given_up()) {
    uint64_t freed = freed_bytes_;
    uint64_t resident = resident_bytes_;
    const auto wants_more = [&] {
      return !candidates_.empty() && (freed < to_free || resident > to_keep);
    };
    if (!wants_more()) break;
    while (wants_more()) {
      Found file = std::move(candidates_.extract(candidates_.begin()).mapped());
      freed += file.bytes * file.copies;
      resident = room_under(resident, file.bytes);
      moves_.start(act(std::move(file), Due::release, co_await window_.acquire()));
    }
    WEFT_CO_TRY(co_await moves_.join());
  }
  co_return {};
}

// One file's failure is logged by its mover, and is for the next pass.
Task<Status> Sweep::act(Found file, Due due, Semaphore::Permit /*turn*/) {
  if (is_given_up()) co_return {};
  Status moved;
  if (!file.archived) {
    pb::MoveRequest archive = client::request_to(pb::MoveRequest::ARCHIVE, file.inode);
    archive.set_directory(top_->id());
    archive.set_path(file.path);
    moved = co_await client::await_move(&client_.cluster, std::move(archive));
  }
  if (moved && due == Due::release) {
    pb::MoveRequest release = client::request_to(pb::MoveRequest::RELEASE, file.inode);
    release.set_if_idle(true);
    moved = co_await client::await_move(&client_.cluster, std::move(release));
  }
  if (moved && due == Due::release) {
    freed_bytes_ += file.bytes * file.copies;
    resident_bytes_ = room_under(resident_bytes_, file.bytes);
  }
  outages_ = !moved && is_outage(moved.error()) ? outages_ + 1 : 0;
  co_return is_given_up() ? moved : Status();
}

}  // namespace

Task<Status> sweep(Site* site, InodeId directory) {
  WEFT_CO_ASSIGN(client::InodeRef top, co_await site->client.metadata.inode(directory));
  if (!top->attachment().has_policy() || top->links() == 0) co_return {};
  Sweep pass(site->client, std::move(top));
  co_return co_await pass.run();
}

}  // namespace weft::tier
