#include "common/config/config.h"

#include <fcntl.h>

#include <algorithm>
#include <filesystem>
#include <set>

#include "common/config/ip_network.h"
#include "common/config/quantity.h"
#include "common/config/section.h"
#include "common/config/service_sections.h"
#include "common/config/settings_table.h"
#include "common/posix/read.h"
#include "common/runtime/descriptor.h"

namespace weft {
namespace {

namespace fs = std::filesystem;
using Keys = std::initializer_list<std::string_view>;

// Reads the settings whose keys start with the prefix, and the tables below them.
Status read_settings(const Section& section, const std::string& prefix, Settings& settings) {
  std::vector<std::string_view> keys;
  std::vector<std::string_view> groups;
  std::vector<const Setting*> own;
  for (const Setting& setting : all_settings()) {
    if (!setting.key.starts_with(prefix)) continue;
    const std::string_view key = setting.key.substr(prefix.size());
    keys.push_back(key);  // A dotted one cannot match, but makes a good suggestion.
    if (!key.contains('.')) {
      own.push_back(&setting);
    } else if (groups.empty() || groups.back() != key.substr(0, key.find('.'))) {
      groups.push_back(key.substr(0, key.find('.')));
    }
  }
  for (const std::string_view key : keys) {
    if (key.contains('.') && section.has(key)) return section.refuse(key, "drop the key's quotes");
  }
  keys.insert(keys.end(), groups.begin(), groups.end());
  WEFT_TRY(section.allow_only(keys));

  for (const Setting* setting : own) {
    const std::string_view key = setting->key.substr(prefix.size());
    if (!section.has(key)) continue;
    WEFT_ASSIGN(const std::string text, section.text_or_number(key));
    if (const Status set = setting->assign(settings, text); !set) {
      return section.refuse(key, set.error().cause);
    }
  }
  for (const std::string_view group : groups) {
    if (!section.has(group)) continue;
    WEFT_ASSIGN(const Section below, section.section(group));
    WEFT_TRY(read_settings(below, fmt::format("{}{}.", prefix, group), settings));
  }
  return {};
}

Result<Settings> read_settings(const Section& root) {
  Settings settings;
  if (!root.has("settings")) return settings;
  WEFT_ASSIGN(const Section section, root.section("settings"));
  WEFT_TRY(read_settings(section, "", settings));
  if (const Status checked = check_settings(settings); !checked) {
    return section.refuse(section.has("lease") ? "lease" : "session_timeout",
                          checked.error().cause);
  }
  return settings;
}

Status read_networks(const Section& root, Config& config) {
  if (!root.has("networks")) return {};
  WEFT_ASSIGN(config.networks, root.texts("networks"));
  for (const std::string& text : config.networks) {
    const Result<IpNetwork> network = IpNetwork::parse(text);
    if (!network) return root.refuse("networks", network.error().cause);
  }
  return {};
}

Status read_pools(const Section& root, Config& config) {
  if (!root.has("pools")) return {};
  std::set<std::string_view> names;
  for (const Config::Storage& storage : config.storage) {
    for (const Config::Target& target : storage.targets)
      names.insert(target.pools.begin(), target.pools.end());
  }
  WEFT_ASSIGN(const Section pools, root.section("pools"));
  // Other hosts may have the pool's targets.
  for (const std::string_view name : pools.keys()) {
    WEFT_TRY(check_label(pools, name, name));
    if (config.is_partial()) names.insert(name);
  }
  WEFT_TRY(pools.allow_only(std::vector(names.begin(), names.end())));
  for (const std::string_view name : names) {
    if (!pools.has(name)) continue;
    WEFT_ASSIGN(const Section pool, pools.section(name));
    WEFT_TRY(pool.allow_only(Keys{"copies"}));
    WEFT_ASSIGN(config.pool_copies[std::string(name)], pool.integer("copies", 1, max_copies));
  }
  return {};
}

Status read_keys(const Section& root, const fs::path& folder, Config& config) {
  std::string keys = keys_name;
  if (root.has("keys")) {
    WEFT_ASSIGN(keys, root.text("keys"));
    if (keys.empty()) return root.refuse("keys", R"(it is empty; name a folder, or "none")");
  }
  if (keys != "none") config.keys = (folder / keys / "").lexically_normal().parent_path();
  if (root.has("revoked_keys")) {
    WEFT_ASSIGN(config.revoked_keys, root.texts("revoked_keys"));
  }
  return {};
}

Status check_version(const Section& root) {
  WEFT_ASSIGN(const uint32_t version, root.integer("format_version", 1, UINT32_MAX));
  if (version <= config_format_version) return {};
  return root.refuse("format_version",
                     fmt::format("{} is newer than this weft, which reads up to {}; upgrade weft",
                                 version, config_format_version));
}

}  // namespace

Result<HostPort> HostPort::parse(std::string_view text) {
  const size_t colon = text.rfind(':');
  std::string_view host = text.substr(0, colon);
  const bool bracketed = host.starts_with('[') && host.ends_with(']');
  if (bracketed) host = host.substr(1, host.size() - 2);
  if (colon == std::string_view::npos || host.empty() ||
      host.find_first_of(bracketed ? " /[]" : " /[]:") != std::string_view::npos) {
    return fail(EINVAL, R"("{}" is not a host and a port, such as "node7:7400")", text);
  }
  const Result<int64_t> port = parse_integer(text.substr(colon + 1), 0, UINT16_MAX);
  if (!port) return fail(EINVAL, "the port {}", port.error().cause);
  return HostPort{.host = std::string(host), .port = static_cast<uint16_t>(*port)};
}

std::string HostPort::text() const {
  return host.contains(':') ? fmt::format("[{}]:{}", host, port) : fmt::format("{}:{}", host, port);
}

std::string Config::Storage::listen_of(size_t reactor) const {
  Result<HostPort> address = HostPort::parse(listen);
  if (!address || address->port == 0) return listen;
  address->port += reactor;
  return address->text();
}

std::vector<std::string> Config::coordinator_addresses() const {
  std::vector<std::string> addresses(coordinators.size());
  std::ranges::transform(coordinators, addresses.begin(), &Coordinator::listen);
  return addresses;
}

bool Config::is_partial() const {
  const auto has_host = [](const auto& server) { return !server.host.empty(); };
  return meta.empty() || storage.empty() || std::ranges::any_of(meta, has_host) ||
         std::ranges::any_of(storage, has_host);
}

uint32_t Config::shard_count() const {
  std::set<ShardId> shards;
  for (const Meta& server : meta) shards.insert(server.shard);
  return shards.size();
}

uint32_t Config::copies_of(ShardId shard) const {
  const bool may_have_others = std::ranges::any_of(
      meta, [shard](const Meta& server) { return server.shard == shard && !server.host.empty(); });
  return std::max<uint64_t>(std::ranges::count(meta, shard, &Meta::shard),
                            may_have_others ? settings.copies : 0);
}

Result<Config> parse_config(std::string_view text, const std::string& path) {
  WEFT_ASSIGN(const toml::table table, parse_toml(text, path));
  const Section root(table);
  // A newer file may well have keys that we lack, and its version is the better complaint.
  if (root.has("format_version")) WEFT_TRY(check_version(root));
  WEFT_TRY(root.allow_only(Keys{"format_version", "cluster", "provider", "keys", "revoked_keys",
                                "networks", "coordinator", "etcd", "meta", "storage", "mount",
                                "pools", "settings"}));
  WEFT_TRY(check_version(root));

  Config config;
  std::error_code error;
  const fs::path file = fs::absolute(path, error);
  const fs::path folder = error ? "" : fs::weakly_canonical(file.parent_path(), error);
  if (error) return fail(error.value(), "cannot resolve {}: {}", path, error.message());
  config.path = folder / file.filename();

  WEFT_ASSIGN(config.cluster, root.text("cluster"));
  WEFT_TRY(check_label(root, "cluster", config.cluster));
  if (root.has("provider")) {
    WEFT_ASSIGN(config.provider, root.text("provider"));
  }
  WEFT_TRY(read_keys(root, folder, config));
  WEFT_TRY(read_networks(root, config));
  WEFT_TRY(read_services(root, config));
  WEFT_TRY(read_pools(root, config));
  WEFT_ASSIGN(config.settings, read_settings(root));
  return config;
}

Result<std::string> read_config_text(const std::string& path) {
  const Descriptor file(::open(path.c_str(), O_RDONLY | O_CLOEXEC));
  if (!file) return fail_errno("cannot open the config " + path);
  WEFT_ASSIGN(std::string text,
              read_up_to(file, max_config_size + 1, "cannot read the config " + path));
  if (text.size() <= max_config_size) return text;
  return fail(EFBIG, "{}: a config is at most {}, and this file is larger", path,
              format_size(max_config_size));
}

Result<Config> load_config(const std::string& path) {
  WEFT_ASSIGN(const std::string text, read_config_text(path));
  return parse_config(text, path);
}

}  // namespace weft
