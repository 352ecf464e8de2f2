#include "meta/data/groups.h"

#include "common/proto/storage_methods.h"

namespace weft::meta {
namespace {

// Longer than a fail-over.
constexpr Duration patience = 15s;
constexpr Duration list_timeout = 2s;
constexpr Duration map_timeout = 2s;
constexpr Duration retry_interval = 200ms;

Task<Status> work_through(std::vector<GroupId>* left, std::function<Task<Status>(GroupId)>* work,
                          std::map<GroupId, Error>* failures) {
  while (!left->empty()) {
    const GroupId group = left->back();
    left->pop_back();
    if (const Status done = co_await (*work)(group); !done) (*failures)[group] = done.error();
  }
  co_return {};
}

}  // namespace

Task<std::map<GroupId, Error>> Groups::for_each(size_t width,
                                                std::function<Task<Status>(GroupId)> work) {
  // The first group of each target, then the second: those at work are then on different drives.
  std::map<uint32_t, int> seen;
  std::vector<std::pair<int, GroupId>> ranked;
  for (const auto& group : cluster_.map().message().groups()) {
    ranked.emplace_back(seen[group.copies().members(0)]++, GroupId{group.id()});
  }
  std::ranges::sort(ranked, std::greater());
  std::vector<GroupId> left(ranked.size());
  std::ranges::transform(ranked, left.begin(), [](const auto& item) { return item.second; });

  std::map<GroupId, Error> failures;
  TaskGroup workers;
  for (size_t i = 0; i < width; ++i) workers.start(work_through(&left, &work, &failures));
  std::ignore = co_await workers.join();
  co_return failures;
}

Task<Status> Groups::list(GroupId group, uint64_t first, uint64_t end,
                          std::function<void(const pb::DataList::Data&)> visit) {
  pb::ListDataRequest request;
  request.set_end(end);
  for (request.set_from(first); request.from() < end;) {
    WEFT_CO_ASSIGN(const auto page, co_await call(method::list_data, group, request, list_timeout));
    for (const pb::DataList::Data& data : page.data()) {
      if (data.id() < end) visit(data);
    }
    if (!page.has_next()) break;
    if (page.next() <= request.from()) {
      co_return fail(EPROTO, "the list of group {} does not advance", raw(group));
    }
    request.set_from(page.next());
  }
  co_return {};
}

// A group that has no primary for longer than the timeout gives EIO.
Task<bool> Groups::is_worth_retrying(GroupId group, TargetId asked, bool down, Instant since,
                                     Error error) {
  if (error.code != ETIMEDOUT && error.code != EIO) co_return false;
  co_await sleep_for(retry_interval);
  std::ignore = co_await cluster_.refresh(map_timeout);  // Without it, only patience ends this.
  const bool overdue = now() - since >= patience;
  if (cluster_.map().primary_of(group).value_or(asked) != asked)
    co_return now() - since < 4 * patience;
  const bool still_down = down && cluster_.map().targets().at(asked).down;
  if (still_down || (overdue && error.code == ETIMEDOUT)) silent_[asked] = std::move(error);
  co_return !still_down && !overdue;
}

}  // namespace weft::meta
