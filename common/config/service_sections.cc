#include "common/config/service_sections.h"

#include <algorithm>
#include <cctype>
#include <filesystem>

namespace weft {
namespace {

namespace fs = std::filesystem;
using Keys = std::initializer_list<std::string_view>;

constexpr uint32_t max_id = 65535;
constexpr size_t max_label_size = 64;
constexpr size_t max_etcd_endpoints = 16;

// As etcdctl takes them: with or without a scheme.
Result<std::string> parse_endpoint(std::string_view text, bool tls) {
  std::string_view scheme = tls ? "https://" : "http://";
  std::string_view rest = text;
  for (const std::string_view known : {"http://", "https://"}) {
    if (!text.starts_with(known)) continue;
    scheme = known;
    rest.remove_prefix(known.size());
  }
  if (rest.ends_with('/')) rest.remove_suffix(1);
  const auto plain = [](unsigned char c) {
    return std::isalnum(c) != 0 || std::string_view("-_.:").contains(static_cast<char>(c));
  };
  const Result<HostPort> address = HostPort::parse(rest);
  if (!address || address->port == 0 || !std::ranges::all_of(address->host, plain)) {
    return fail(EINVAL, R"("{}" is not one endpoint with its port, such as "https://node1:2379")",
                text);
  }
  if (tls && scheme != "https://") {
    return fail(EINVAL, R"("{}" would not use the TLS files; write "https://")", text);
  }
  return std::string(scheme) + address->text();
}

// Reads the services, and refuses whatever two of them claim.
class ServiceReader {
 public:
  explicit ServiceReader(fs::path base) : base_(std::move(base)) {}

  Result<Config::Coordinator> coordinator(const Section& section, size_t count) {
    WEFT_TRY(section.allow_only(Keys{"id", "listen", "dir", "metrics"}));
    Config::Coordinator coordinator;
    if (count > 1 || section.has("id")) {
      WEFT_ASSIGN(coordinator.id, id(section, "coordinator", max_coordinators - 1));
    }
    if (coordinator.id >= count) {
      return section.refuse(
          "id", fmt::format("coordinator ids count from 0 without gaps, so here the last is {}",
                            count - 1));
    }
    WEFT_ASSIGN(coordinator.listen, fixed_address(section, "listen"));
    WEFT_ASSIGN(coordinator.dir, dir(section));
    WEFT_ASSIGN(coordinator.metrics, metrics(section));
    return coordinator;
  }

  Result<Config::Etcd> etcd(const Section& section) {
    WEFT_TRY(section.allow_only(Keys{"endpoints", "ca", "cert", "key", "members"}));
    Config::Etcd etcd;
    for (const auto& [key, file] :
         {std::pair{"ca", &etcd.ca}, {"cert", &etcd.cert}, {"key", &etcd.key}}) {
      if (!section.has(key)) continue;
      WEFT_ASSIGN(*file, path(section, key));
    }
    if (etcd.cert.empty() != etcd.key.empty()) {
      return section.refuse(etcd.key.empty() ? "cert" : "key", "cert and key go together");
    }
    if (section.has("members")) {
      WEFT_ASSIGN(const auto members, section.sections("members"));
      for (const Section& member : members) {
        WEFT_ASSIGN(etcd.members.emplace_back(), etcd_member(member));
      }
      std::ranges::sort(etcd.members, {}, &Config::Etcd::Member::id);
    }
    WEFT_ASSIGN(const std::vector<std::string> texts, section.texts("endpoints"));
    if (texts.empty() || texts.size() > max_etcd_endpoints) {
      return section.refuse("endpoints", fmt::format("it takes 1 to {}", max_etcd_endpoints));
    }
    for (const std::string& text : texts) {
      const auto endpoint = parse_endpoint(text, !etcd.ca.empty() || !etcd.cert.empty());
      if (!endpoint) return section.refuse("endpoints", endpoint.error().cause);
      WEFT_TRY(claim(section, "endpoints", *endpoint));
      etcd.endpoints.push_back(*endpoint);
    }
    return etcd;
  }

  Result<Config::Meta> meta(const Section& section) {
    WEFT_TRY(section.allow_only(Keys{"id", "host", "shard", "listen", "dir", "metrics"}));
    Config::Meta meta;
    WEFT_ASSIGN(meta.host, enter_host(section));
    const bool named = section.has("shard");
    WEFT_ASSIGN(meta.id, id(section, "metadata server", named ? max_id : max_shards - 1));
    WEFT_ASSIGN(const uint32_t shard, section.integer(named ? "shard" : "id", 0, max_shards - 1));
    meta.shard = ShardId{shard};
    if (section.has("listen")) {
      WEFT_ASSIGN(meta.listen, listen(section));
    }
    WEFT_ASSIGN(meta.dir, dir(section));
    WEFT_ASSIGN(meta.metrics, metrics(section));
    return meta;
  }

  Result<Config::Storage> storage(const Section& section) {
    WEFT_TRY(section.allow_only(Keys{"id", "host", "listen", "targets", "metrics"}));
    Config::Storage storage;
    WEFT_ASSIGN(storage.host, enter_host(section));
    WEFT_ASSIGN(storage.id, id(section, "storage server", max_id));
    if (section.has("listen")) {
      WEFT_ASSIGN(storage.listen, listen(section));
    }
    WEFT_ASSIGN(const auto targets, section.sections("targets"));
    for (const Section& entry : targets) {
      WEFT_ASSIGN(storage.targets.emplace_back(), target(entry));
    }
    WEFT_TRY(claim_later_ports(section, storage));
    WEFT_ASSIGN(storage.metrics, metrics(section));
    return storage;
  }

  // Empty if there is none.
  Result<std::string> metrics(const Section& section) {
    if (!section.has("metrics")) return "";
    WEFT_ASSIGN(const std::string text, section.text("metrics"));
    const Result<HostPort> address = HostPort::parse(text);
    if (!address) return section.refuse("metrics", address.error().cause);
    // Each machine has these to itself, so its services may well share one with another's.
    const Keys own_hosts{any_host, "0.0.0.0", "::", "127.0.0.1", "::1", "localhost"};
    if (address->port != 0 && std::ranges::count(own_hosts, address->host) == 0) {
      WEFT_TRY(claim(section, "metrics", address->text()));
    }
    return address->text();
  }

 private:
  // The dirs and the ports that follow are that machine's.
  Result<std::string> enter_host(const Section& section) {
    host_.clear();
    if (section.has("host")) {
      WEFT_ASSIGN(host_, section.text("host"));
    }
    return host_;
  }

  Status claim_on_host(const Section& section, std::string_view key, const std::string& what) {
    if (host_.empty()) return claim(section, key, what);
    return claim(section, key, fmt::format("{} on {}", what, host_));
  }

  Status claim_address(const Section& section, std::string_view key, const std::string& address) {
    if (address.starts_with(any_host)) return claim_on_host(section, key, address);
    return claim(section, key, address);
  }

  // One for each target, so that whether a config is right does not depend on a machine's cores.
  Status claim_later_ports(const Section& section, const Config::Storage& storage) {
    const uint16_t first = HostPort::parse(storage.listen).value_or(HostPort()).port;
    for (size_t reactor = 1; first != 0 && reactor < storage.targets.size(); ++reactor) {
      Status claimed = first + reactor > UINT16_MAX
                           ? section.refuse("listen", "ports end at 65535")
                           : claim_address(section, "listen", storage.listen_of(reactor));
      if (claimed) continue;
      return fail(EINVAL, "{}; a storage server has a port for each of its targets, from {} on",
                  claimed.error().cause, first);
    }
    return {};
  }

  Result<Config::Etcd::Member> etcd_member(const Section& section) {
    WEFT_TRY(section.allow_only(Keys{"id", "listen", "peer", "dir"}));
    Config::Etcd::Member member;
    WEFT_ASSIGN(member.id, id(section, "etcd member", max_etcd_endpoints - 1));
    WEFT_ASSIGN(member.listen, fixed_address(section, "listen"));
    WEFT_ASSIGN(member.peer, fixed_address(section, "peer"));
    WEFT_ASSIGN(member.dir, dir(section));
    return member;
  }

  Result<Config::Target> target(const Section& section) {
    WEFT_TRY(section.allow_only(Keys{"id", "dir", "pools"}));
    Config::Target target;
    WEFT_ASSIGN(const uint32_t number, id(section, "target", max_id));
    target.id = TargetId{number};
    WEFT_ASSIGN(target.dir, dir(section));
    if (section.has("pools")) {
      WEFT_ASSIGN(target.pools, section.texts("pools"));
    }
    for (const std::string& pool : target.pools) {
      WEFT_TRY(check_label(section, "pools", pool));
      WEFT_TRY(claim(section, "pools", fmt::format("pool {} of target {}", pool, number)));
    }
    return target;
  }

  Result<uint32_t> id(const Section& section, std::string_view kind, uint32_t max) {
    WEFT_ASSIGN(const uint32_t number, section.integer("id", 0, max));
    WEFT_TRY(claim(section, "id", fmt::format("{} {}", kind, number)));
    return number;
  }

  Result<std::string> listen(const Section& section, std::string_view key = "listen") {
    WEFT_ASSIGN(const std::string text, section.text(key));
    const Result<HostPort> address = HostPort::parse(text);
    if (!address) return section.refuse(key, address.error().cause);
    if (address->port != 0) WEFT_TRY(claim_address(section, key, address->text()));
    return address->text();
  }

  Result<std::string> fixed_address(const Section& section, std::string_view key) {
    WEFT_ASSIGN(std::string address, listen(section, key));
    if (address.starts_with(any_host))
      return section.refuse(key, "it needs a host, for others to find it");
    if (!address.ends_with(":0")) return address;
    return section.refuse(key, "it needs a fixed port, for others to find it");
  }

  [[nodiscard]] Result<std::string> path(const Section& section, std::string_view key) const {
    WEFT_ASSIGN(const std::string text, section.text(key));
    if (text.starts_with("~/")) return section.refuse(key, R"("~" is not expanded here)");
    std::string whole = (base_ / text).lexically_normal();
    if (whole.size() > 1 && whole.ends_with('/')) whole.pop_back();
    return whole;
  }

  Result<std::string> dir(const Section& section) {
    WEFT_ASSIGN(std::string whole, path(section, "dir"));
    WEFT_TRY(claim_on_host(section, "dir", whole));
    return whole;
  }

  Status claim(const Section& section, std::string_view key, const std::string& what) {
    const auto [first, is_new] = claims_.emplace(what, section.line_of(key));
    if (is_new) return {};
    return section.refuse(key, fmt::format("{} is already used on line {}", what, first->second));
  }

  fs::path base_;
  std::string host_;
  std::map<std::string, uint32_t> claims_;
};

Status check_shard(const Section& section, ShardId shard, const Config& config) {
  const std::string_view key = section.has("shard") ? "shard" : "id";
  if (const uint32_t count = config.shard_count(); raw(shard) >= count && !config.is_partial()) {
    return section.refuse(
        key, fmt::format("shard ids count from 0 without gaps, so with {} shards the last is {}",
                         count, count - 1));
  }
  if (config.copies_of(shard) <= max_copies) return {};
  return section.refuse(key, fmt::format("a shard has at most {} copies", max_copies));
}

Result<std::vector<Section>> sections_if_any(const Section& root, std::string_view key) {
  if (!root.has(key)) return std::vector<Section>();
  return root.sections(key);
}

Status read_coordinators(const Section& root, ServiceReader& reader, Config& config) {
  WEFT_ASSIGN(const auto sections, root.one_or_more("coordinator"));
  if (sections.size() > 1 && !root.has("etcd")) {
    return sections[1].refuse("id", "several coordinators need [etcd], which elects one of them");
  }
  config.coordinators.resize(sections.size());
  for (const Section& section : sections) {
    WEFT_ASSIGN(const Config::Coordinator coordinator,
                reader.coordinator(section, sections.size()));
    config.coordinators[coordinator.id] = coordinator;
  }
  if (!root.has("etcd")) return {};
  WEFT_ASSIGN(const Section etcd, root.section("etcd"));
  WEFT_ASSIGN(config.etcd, reader.etcd(etcd));
  return {};
}

}  // namespace

// Cluster ids and pool names also appear in the mount table and on command lines.
Status check_label(const Section& section, std::string_view key, std::string_view label) {
  const auto plain = [](unsigned char c) {
    return std::isalnum(c) != 0 || c == '-' || c == '_' || c == '.';
  };
  if (!label.empty() && label.size() <= max_label_size && std::ranges::all_of(label, plain)) {
    return {};
  }
  return section.refuse(key, fmt::format(R"("{}" is not 1 to {} letters, digits, "-", "_" or ".")",
                                         label, max_label_size));
}

Status read_services(const Section& root, Config& config) {
  ServiceReader reader(fs::path(config.path).parent_path());
  WEFT_TRY(read_coordinators(root, reader, config));

  WEFT_ASSIGN(const auto shards, sections_if_any(root, "meta"));
  for (const Section& shard : shards) {
    WEFT_ASSIGN(config.meta.emplace_back(), reader.meta(shard));
  }
  WEFT_ASSIGN(const auto servers, sections_if_any(root, "storage"));
  for (const Section& server : servers) {
    WEFT_ASSIGN(config.storage.emplace_back(), reader.storage(server));
  }
  for (size_t i = 0; i < shards.size(); ++i)
    WEFT_TRY(check_shard(shards[i], config.meta[i].shard, config));
  if (root.has("mount")) {
    WEFT_ASSIGN(const Section mount, root.section("mount"));
    WEFT_TRY(mount.allow_only(Keys{"metrics"}));
    WEFT_ASSIGN(config.mount_metrics, reader.metrics(mount));
  }
  std::ranges::sort(config.meta, {}, &Config::Meta::id);
  std::ranges::sort(config.storage, {}, &Config::Storage::id);
  return {};
}

}  // namespace weft
