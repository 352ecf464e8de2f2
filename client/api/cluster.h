#pragma once

#include "client/api/open_file.h"
#include "common/config/settings.h"

namespace weft::api {

class OwnClient;

// A cluster that is reached with no mount. Its files keep it, and it has a client in each process
// that uses it.
class Cluster : public std::enable_shared_from_this<Cluster>, Pinned {
 public:
  static Result<std::shared_ptr<Cluster>> connect(const std::string& config_path);
  Cluster(Contact contact, const Settings& settings);
  ~Cluster();

  Result<FileRef> open(std::string_view path, int flags, uint32_t mode);

 private:
  class File;

  Result<std::shared_ptr<OwnClient>> client();

  uint64_t number_;
  Contact contact_;
  Settings settings_;
};

}  // namespace weft::api
