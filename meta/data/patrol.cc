#include "meta/data/patrol.h"

#include "common/cluster/movers.h"
#include "common/kv/numbered.h"
#include "common/proto/tier_methods.h"
#include "common/runtime/log.h"
#include "meta/store/keys.h"

namespace weft::meta {
namespace {

constexpr Duration call_timeout = 5s;
constexpr size_t movers_to_try = 3;

}  // namespace

Task<> Patrol::run() {
  while (true) {
    due_ = false;
    std::vector<InodeId> directories;
    Status pass = scan_numbered_keys<1>(store_.records(), make_key(key::policy_tag), "",
                                        [&](std::string_view key, std::string_view /*value*/) {
                                          directories.push_back(InodeId{key_number(key, 0)});
                                          return true;
                                        });
    for (const InodeId directory : directories) {
      if (Status started = co_await start_pass(directory); !started) pass = std::move(started);
    }
    if (!pass) log::warning("cannot apply a tier policy yet: {}", pass.error().message());
    if (due_) continue;
    if (pass && directories.empty()) {
      co_await woken_.wait();
    } else {
      co_await woken_.wait_until(now() + settings_.tier_interval);
    }
  }
}

Task<Status> Patrol::start_pass(InodeId directory) {
  if (cluster_.map().version() == 0) WEFT_CO_TRY(co_await cluster_.refresh());
  pb::InodeRequest request;
  request.set_inode(raw(directory));
  Status asked;
  for (size_t silent = 0; silent < movers_to_try; ++silent) {
    WEFT_CO_ASSIGN(const NodeId mover, mover_for(cluster_.map(), directory, silent));
    asked = co_await status_of(
        cluster_.endpoint().call(method::apply_policy, mover, request, {.timeout = call_timeout}));
    if (asked) break;
  }
  co_return asked;
}

}  // namespace weft::meta
