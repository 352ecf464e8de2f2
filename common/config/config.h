#pragma once

#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "common/cluster/ids.h"
#include "common/config/settings.h"
#include "common/runtime/result.h"

namespace weft {

inline constexpr uint32_t config_format_version = 1;
inline constexpr size_t max_config_size = mib;
inline constexpr const char* keys_name = "keys";  // The stock folder, beside the config.
inline constexpr uint32_t max_coordinators = 7;

// As a server's host in `listen`, it leaves the choice of addresses to `networks`.
inline constexpr std::string_view any_host = "*";

// A cluster's TOML file, as docs/configuration.md describes it. Parsing makes every dir absolute.
struct Config {
  struct Coordinator {
    uint32_t id = 0;
    std::string listen;  // As "host:port".
    std::string dir;
    std::string metrics;  // Where Prometheus finds it, as "host:port". Empty for nowhere.
  };
  struct Etcd {
    // One that "weft up" runs.
    struct Member {
      uint32_t id = 0;
      std::string listen;  // For coordinators.
      std::string peer;    // For the other members.
      std::string dir;
    };

    std::vector<std::string> endpoints;  // Such as "https://node1:2379".
    std::string ca;                      // These three are paths, or empty.
    std::string cert;
    std::string key;
    std::vector<Member> members;  // In order of id.
  };
  struct Meta {
    uint32_t id = 0;
    std::string host;    // The only machine that may run it, or empty.
    ShardId shard{};     // Servers with the same one hold copies of it.
    std::string listen;  // Empty for any free port, on the interface that reaches the coordinator.
    std::string dir;
    std::string metrics;
  };
  struct Target {
    TargetId id{};
    std::string dir;
    std::vector<std::string> pools;
  };
  struct Storage {
    // Reactors take the ports that follow the first one's.
    [[nodiscard]] std::string listen_of(size_t reactor) const;

    uint32_t id = 0;
    std::string host;  // These two are as for Meta.
    std::string listen;
    std::vector<Target> targets;
    std::string metrics;
  };

  [[nodiscard]] std::vector<std::string> coordinator_addresses() const;

  // Whether servers enter it by "weft join", so that other hosts' copies of it may list others.
  [[nodiscard]] bool is_partial() const;

  [[nodiscard]] uint32_t shard_count() const;
  [[nodiscard]] uint32_t copies_of(ShardId shard) const;

  std::string path;  // Of the file.
  std::string cluster;
  std::string provider = "auto";
  std::string keys;  // Their folder. Empty for a cluster without trust.
  std::vector<std::string> revoked_keys;
  std::vector<std::string> networks;      // Such as "10.1.0.0/16".
  std::vector<Coordinator> coordinators;  // By id.
  std::optional<Etcd> etcd;      // Without it, the only coordinator keeps the map in its dir.
  std::vector<Meta> meta;        // In order of id.
  std::vector<Storage> storage;  // In order of id.
  std::map<std::string, uint32_t> pool_copies;
  std::string mount_metrics;  // Of the mount that "weft up" makes.
  Settings settings;
};

struct HostPort {
  std::string host;
  uint16_t port = 0;

  // From "host:port" or "[IPv6 address]:port", and back.
  static Result<HostPort> parse(std::string_view text);
  [[nodiscard]] std::string text() const;
};

// A failure names the file and the line.
Result<Config> load_config(const std::string& path);
Result<Config> parse_config(std::string_view text, const std::string& path);

// The file's bytes, up to max_config_size.
Result<std::string> read_config_text(const std::string& path);

// A new file for this cluster, with the dirs as given and every setting but `copies` at its
// default.
std::string format_config(const Config& config);

// One server's table, to add at the end of a file.
std::string format_server(const Config::Meta& meta);
std::string format_server(const Config::Storage& storage);

// The same file, comments and all, with another address for a coordinator.
Result<std::string> with_coordinator_at(std::string text, const std::string& path, uint32_t id,
                                        std::string_view listen);

}  // namespace weft
