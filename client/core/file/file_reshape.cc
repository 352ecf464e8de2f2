// Changes that the shard makes to a file's content, for a client that has the exclusive hold.

#include "client/core/client.h"
#include "common/proto/migration_methods.h"

namespace weft::client {

Task<Status> File::truncate(pb::SetAttributesRequest request) {
  if (request.size() > 0) {
    WEFT_CO_ASSIGN(const auto turn, co_await begin_write(pb::Hold::EXCLUSIVE_WRITE));
    WEFT_CO_TRY(co_await publish());
    co_return co_await change_content(method::set_attributes, std::move(request));
  }
  const auto turn = co_await writing_.acquire();
  // Emptying the file is the way out of a full cluster, and makes good the bytes that did not fit.
  if (!(co_await publish()).has_value() && health().failed_with(ENOSPC)) clear_failure();
  WEFT_CO_TRY(co_await prepare_to_write(pb::Hold::EXCLUSIVE_WRITE));
  co_return co_await change_content(method::set_attributes, std::move(request));
}

Task<Status> File::set_layout(pb::SetLayoutRequest request) {
  const auto turn = co_await writing_.acquire();
  WEFT_CO_TRY(co_await publish());
  WEFT_CO_TRY(co_await prepare_to_write(pb::Hold::EXCLUSIVE_WRITE));
  co_return co_await change_content(method::set_layout, std::move(request));
}

Task<Status> File::finish_migration(pb::FinishMigrationRequest request) {
  const auto turn = co_await writing_.acquire();
  WEFT_CO_TRY(co_await publish());
  WEFT_CO_TRY(co_await prepare_to_write(pb::Hold::EXCLUSIVE_WRITE, /*keeps_bytes=*/true));
  request.set_last_token(client_.session.new_token());
  co_return co_await change_alone(method::finish_migration, std::move(request),
                                  /*keeps_bytes=*/true);
}

template <class Request>
Task<Status> File::change_content(method::Mutation<Request> method, Request request) {
  written_ = true;
  own_data_version_ = inode_->data_version() + 1;
  return change_alone(method, std::move(request));
}

// Under the exclusive hold, with nothing buffered.
template <class Request>
Task<Status> File::change_alone(method::Mutation<Request> method, Request request,
                                bool keeps_bytes) {
  const auto outcome = co_await client_.mutations.send(method, std::move(request));
  own_data_version_ = 0;
  if (outcome && !outcome->incomplete()) co_return {};

  // Before writing again we must learn the inode, and that its cut is done. A new hold says both.
  hold_.stop_writing();
  if (!outcome) co_return fail(outcome.error());
  co_return co_await prepare_to_write(pb::Hold::EXCLUSIVE_WRITE, keeps_bytes);
}

}  // namespace weft::client
