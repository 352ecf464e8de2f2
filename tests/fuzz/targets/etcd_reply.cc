// What etcd answers, and the head of the map that is kept there.
#include "meta/etcd/protocol.h"
#include "tests/fuzz/targets/targets.h"

namespace weft::fuzz {
namespace {

std::vector<std::string> seeds() {
  const std::string header =
      R"("header":{"cluster_id":"1","member_id":"2","revision":"3","raft_term":"4"})";
  const std::string pairs =
      R"("kvs":[{"key":"YQ==","mod_revision":"3","value":"YWI=","lease":"7"}])";
  return {fmt::format(R"({{{},{},"leader":"2"}})", header, pairs),
          fmt::format(R"({{{},"succeeded":true,"responses":[{{"response_range":{{{}}}}}]}})",
                      header, pairs),
          fmt::format(R"({{"result":{{{},"ID":"7","TTL":"3"}}}})", header),
          R"({"error":{"grpc_code":14,"message":"etcdserver: no leader"}})",
          etcd::MapHead{.slot = 1, .size = 9}.text()};
}

bool run(std::string_view body) {
  const Result<etcd::MapHead> head = etcd::MapHead::parse(body);
  if (head) WEFT_ASSERT(etcd::MapHead::parse(head->text()).value().text() == head->text());

  const Result<etcd::Reply> reply = etcd::parse_reply(200, body);
  if (reply) return true;
  WEFT_ASSERT(
      std::ranges::all_of(reply.error().cause, [](char c) { return c >= ' ' && c <= '~'; }));
  return head || reply.failed_with(EREMOTEIO);
}

}  // namespace

Target etcd_reply() {
  return {.name = "etcd_reply", .quick_runs = 20000, .seeds = seeds, .run = run};
}

}  // namespace weft::fuzz
