#pragma once

#include <sys/types.h>

#include <map>
#include <string>
#include <vector>

#include "../common/disk/scratch_dir.h"

namespace weft::gpu {

// $WEFT_BIN, or the one that was built with the tests.
std::string weft_program();

// Real services on this machine, on RDMA if it has a device. It needs neither FUSE nor root, and
// the services die with the thread that started them.
class LocalCluster : Pinned {
 public:
  explicit LocalCluster(uint32_t servers);
  ~LocalCluster();

  [[nodiscard]] std::string path(std::string_view name) const;
  [[nodiscard]] std::string config() const { return path("cluster.toml"); }

  // Another config for the same cluster, with which calls give up after `deadline`.
  [[nodiscard]] std::string config_with_deadline(std::string_view deadline) const;

  // All three are about storage server 0.
  void kill_server();
  void restart_server();
  void signal_server(int signal) const;

 private:
  Descriptor launch(const std::string& name, std::vector<std::string> words);

  ScratchDir dir_;
  std::string text_;
  std::map<std::string, pid_t> services_;
};

}  // namespace weft::gpu
