#include "client/api/own_client.h"

#include "client/core/processes.h"

namespace weft::api {

Task<Status> OwnClient::start() {
  if (started_) co_return {};
  if (!node_) {
    WEFT_CO_ASSIGN(node_, Node::open(worker_->loop(), contact_));
    client_ = std::make_unique<client::Client>(node_->view(), settings_, no_kernel_,
                                               client::this_process());
    client_->targets.work_for({.job = client::this_job()});
  }
  WEFT_CO_TRY(co_await client_->start());
  started_ = true;
  co_return {};
}

Status OwnClient::connect() {
  return worker_->run([this] { return start(); });
}

Result<InodeId> OwnClient::open(Opening opening, std::string_view path, int flags, uint32_t mode) {
  const Opener opener = this_opener(contact_.key.rights());
  return worker_->run([&] { return open_here(opening, opener, path, flags, mode); });
}

Task<Result<InodeId>> OwnClient::open_here(Opening opening, const Opener& opener,
                                           std::string_view path, int flags, uint32_t mode) {
  WEFT_CO_TRY(co_await start());
  WEFT_CO_ASSIGN(const auto file, co_await open_path(*client_, opener, path, flags, mode));
  keep(opening, file);
  co_return file->id();
}

Task<Result<client::FileRef>> OwnClient::file_of(Opening opening) {
  if (!files_.contains(opening.number)) {
    WEFT_CO_TRY(co_await start());
    WEFT_CO_ASSIGN(const auto file, co_await client_->files.open(opening.inode));
    keep(opening, file);
  }
  co_return files_.at(opening.number);
}

void OwnClient::keep(const Opening& opening, const client::FileRef& file) {
  if (files_.emplace(opening.number, file).second && opening.writable) file->add_writer();
}

// Each write was published as it ended, so there is nothing to flush.
void OwnClient::close(const Opening& opening) {
  worker_->post([this, opening] {
    const auto file = files_.extract(opening.number);
    if (file && opening.writable) file.mapped()->remove_writer();
  });
}

Task<Status> OwnClient::end() {
  if (!client_) co_return {};
  co_return co_await client_->stop();
}

void OwnClient::stop() {
  std::ignore = worker_->run([this] { return end(); });
  worker_->stop([this] {
    files_.clear();
    client_.reset();
    node_.reset();
  });
}

}  // namespace weft::api
