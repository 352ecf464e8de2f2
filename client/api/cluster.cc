#include "client/api/cluster.h"

#include "client/api/threads.h"
#include "common/config/config.h"
#include "common/trust/key_file.h"

namespace weft::api {
namespace {

std::atomic<uint64_t> last_number = 0;

Task<Result<uint64_t>> size_of(client::FileRef file) {
  WEFT_CO_TRY(co_await file->refresh());
  co_return file->size();
}

}  // namespace

class Cluster::File final : public OpenFile {
 public:
  File(std::shared_ptr<Cluster> cluster, int flags, OwnClient::Opening opening)
      : OpenFile(cluster->contact_, flags), cluster_(std::move(cluster)), opening_(opening) {}
  ~File() override {
    if (const auto own = Threads::current().find_client(cluster_->number_)) own->close(opening_);
  }

  Result<pb::Grant> grant(Direction direction, const pb::WritePlan& plan) override {
    return ask<pb::Grant>([direction, &plan](const client::FileRef& file) {
      return direction == Direction::read ? file->grant_reading() : file->grant_writing(plan);
    });
  }
  Status publish(const pb::Receipt& receipt) override {
    return ask<void>([&](const client::FileRef& file) { return file->publish_receipt(receipt); });
  }
  Result<uint64_t> size() override { return ask<uint64_t>(size_of); }
  Status truncate(uint64_t size) override {
    return ask<void>([size](const client::FileRef& file) { return truncate_file(file, size); });
  }
  Status sync() override {
    return ask<void>([](const client::FileRef& file) { return file->sync(); });
  }

 private:
  template <class T>
  Result<T> ask(auto work) {
    WEFT_ASSIGN(const auto own, cluster_->client());
    return own->with_file(opening_, work);
  }

  std::shared_ptr<Cluster> cluster_;
  OwnClient::Opening opening_;
};

Cluster::Cluster(Contact contact, const Settings& settings)
    : number_(++last_number), contact_(std::move(contact)), settings_(settings) {}

Cluster::~Cluster() { Threads::current().drop_client(number_); }

Result<std::shared_ptr<Cluster>> Cluster::connect(const std::string& config_path) {
  WEFT_ASSIGN(const Config config, load_config(config_path));
  WEFT_ASSIGN(const Key key, find_client_key(config.keys));
  auto cluster = std::make_shared<Cluster>(Contact{.cluster = config.cluster,
                                                   .provider = config.provider,
                                                   .coordinators = config.coordinator_addresses(),
                                                   .deadline = config.settings.deadline,
                                                   .key = key},
                                           config.settings);
  WEFT_ASSIGN(const auto own, cluster->client());
  WEFT_TRY(own->connect());
  return cluster;
}

Result<std::shared_ptr<OwnClient>> Cluster::client() {
  return Threads::current().client(number_, contact_, settings_);
}

Result<FileRef> Cluster::open(std::string_view path, int flags, uint32_t mode) {
  WEFT_ASSIGN(const auto own, client());
  OwnClient::Opening opening{.number = ++last_number, .writable = (flags & O_ACCMODE) != O_RDONLY};
  const Result<InodeId> inode = own->open(opening, path, flags, mode);
  if (!inode) return fail(inode.error().code, "cannot open {}: {}", path, inode.error().message());
  opening.inode = *inode;
  return std::make_shared<File>(shared_from_this(), flags, opening);
}

}  // namespace weft::api
