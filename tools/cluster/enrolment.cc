#include "tools/cluster/enrolment.h"

#include <sys/stat.h>

#include <algorithm>
#include <filesystem>
#include <set>

#include "common/proto/cluster_methods.h"
#include "tools/cli/output.h"
#include "tools/cluster/drive.h"
#include "tools/cluster/folder.h"
#include "tools/cluster/interfaces.h"
#include "tools/cluster/node.h"
#include "tools/host/files.h"
#include "tools/host/name.h"

namespace weft {
namespace {

namespace fs = std::filesystem;

bool overlap(const std::string& one, const std::string& other) {
  return (one + '/').starts_with(other + '/') || (other + '/').starts_with(one + '/');
}

Status check_apart(const std::vector<std::string>& dirs) {
  for (size_t i = 0; i < dirs.size(); ++i) {
    for (size_t j = 0; j < i; ++j) {
      if (!overlap(dirs[i], dirs[j])) continue;
      return fail(EINVAL, "{} and {} overlap; name each drive once", dirs[j], dirs[i]);
    }
  }
  return {};
}

// A mistyped or unmounted drive would fill the system's own.
Status check_new_drive(const std::string& dir) {
  std::error_code unknown;
  const std::string place = fs::exists(dir, unknown) ? dir : fs::path(dir).parent_path().string();
  struct stat drive{};
  if (::stat(place.c_str(), &drive) != 0 || ::access(place.c_str(), W_OK | X_OK) != 0) {
    return fail_errno("cannot write in " + place);
  }
  if (struct stat root{}; ::stat("/", &root) == 0 && root.st_dev == drive.st_dev) {
    cli::warn(fmt::format("{} is on the root filesystem, not on a drive of its own", dir));
  }
  return {};
}

std::set<uint32_t> metrics_ports_here(const Config& config) {
  std::set<uint32_t> ports;
  for (const Service& service : services_of(config)) {
    const Result<HostPort> address = HostPort::parse(service.metrics);
    if (!address || !service.may_run_here()) continue;
    if (role_of(service.node) != Role::coordinator || is_local(service.listen)) {
      ports.insert(address->port);
    }
  }
  return ports;
}

class Enroller {
 public:
  Enroller(const Config& config, const Enrolment& wish) : config_(config), wish_(wish) {}

  // Sorts the dirs into those that are listed, blank, or known to the cluster alone.
  Status look() {
    WEFT_TRY(check_apart(wish_.dirs));
    for (const std::string& dir : wish_.dirs) {
      WEFT_ASSIGN(const bool blank, is_blank(dir));
      WEFT_ASSIGN(const std::optional<NodeId> listed, find_listed(dir, blank));
      WEFT_TRY(check_drive(dir, wish_.role, config_.cluster));
      if (listed) {
        servers_.insert(*listed);
      } else if (blank) {
        WEFT_TRY(check_new_drive(dir));
        blank_.push_back(dir);
      } else {
        WEFT_ASSIGN(used_[dir], instance_of(dir));
      }
    }
    return {};
  }

  [[nodiscard]] bool all_are_listed() const { return blank_.empty() && used_.empty(); }
  [[nodiscard]] std::vector<NodeId> servers() const { return {servers_.begin(), servers_.end()}; }

  // The tables that the config lacks.
  Result<std::string> new_tables() {
    if (wish_.metrics_port) metrics_ports_ = metrics_ports_here(config_);
    WEFT_ASSIGN(const auto loop, EventLoop::create());
    WEFT_ASSIGN(const auto node, Node::open_admin(*loop, Contact::from(config_)));
    WEFT_TRY(loop->run(node->view().refresh()));
    if (wish_.role == Role::meta) {
      WEFT_TRY(recall_metas(node->view().map()));
      for (const std::string& dir : blank_) WEFT_TRY(allot_meta(*node, dir));
    } else {
      WEFT_TRY(recall_storage(node->view().map()));
      if (!blank_.empty()) WEFT_TRY(allot_storage(*node));
    }
    return tables_;
  }

 private:
  Result<std::optional<NodeId>> find_listed(const std::string& dir, bool blank) const {
    for (const Service& service : services_of(config_)) {
      if (!service.may_run_here()) continue;
      for (const std::string& written : service.dirs) {
        const std::string own = resolve_path(written).value_or(written);
        if (!overlap(own, dir)) continue;
        const std::string name = service_name(service.node);
        if (own != dir || role_of(service.node) != wish_.role) {
          return fail(EEXIST, "{} overlaps {}, which {} has", dir, own, name);
        }
        // Started here with a blank drive, another machine's server would lose its copies.
        if (service.host.empty() && blank) {
          return fail(EEXIST, "{} gives {} to {}, but not its host; add that to the file",
                      config_.path, dir, name);
        }
        WEFT_TRY(check_agrees(service, written));
        return service.node;
      }
    }
    return std::nullopt;
  }

  [[nodiscard]] Status check_agrees(const Service& service, const std::string& dir) const {
    bool agrees = wish_.listen.empty() || wish_.listen == service.listen;
    agrees &= !wish_.metrics_port || !service.metrics.empty();
    if (wish_.role == Role::meta) {
      const auto meta = std::ranges::find(config_.meta, number_of(service.node), &Config::Meta::id);
      agrees &= !wish_.shard || *wish_.shard == raw(meta->shard);
    } else if (!wish_.pools.empty()) {
      const auto storage =
          std::ranges::find(config_.storage, number_of(service.node), &Config::Storage::id);
      agrees &= std::ranges::is_permutation(
          wish_.pools, std::ranges::find(storage->targets, dir, &Config::Target::dir)->pools);
    }
    if (agrees) return {};
    return fail(EINVAL, "{} has joined {} with other flags; leave it out, or change {}", dir,
                service_name(service.node), config_.path);
  }

  [[nodiscard]] Result<uint64_t> instance_of(const std::string& dir) const {
    WEFT_ASSIGN(const auto identity, identify_drive(dir, wish_.role));
    if (!identity) return fail(ENOTEMPTY, "{} holds data of no known owner; empty it first", dir);
    if (identity->cluster() == config_.cluster) return identity->instance();
    return fail(EINVAL, "{}: the data belongs to cluster {}, not to {}", dir,
                cli::printable(identity->cluster()), config_.cluster);
  }

  static Failure forgotten(const std::string& dir) {
    return fail(ESTALE, "{} holds data that the cluster does not use; empty it to join anew", dir);
  }

  std::string take_metrics_address() {
    if (!wish_.metrics_port) return "";
    uint32_t port = *wish_.metrics_port;
    while (!metrics_ports_.insert(port).second) ++port;
    return fmt::format("{}:{}", any_host, port);
  }

  Status add(NodeId server, const std::string& table) {
    if (find_service(config_, server)) {
      return fail(EEXIST, "a drive belongs to {}, which {} lists without it; change that by hand",
                  service_name(server), config_.path);
    }
    servers_.insert(server);
    tables_ += table;
    return {};
  }

  Status add_meta(uint32_t id, uint32_t shard, const std::string& dir) {
    const Config::Meta meta{.id = id,
                            .host = host_,
                            .shard = ShardId{shard},
                            .listen = wish_.listen,
                            .dir = dir,
                            .metrics = take_metrics_address()};
    return add(node_id(Role::meta, id), format_server(meta));
  }

  Status recall_metas(const ClusterMap& map) {
    for (const auto& [dir, instance] : used_) {
      const auto& servers = map.message().servers();
      const auto server = std::ranges::find(servers, instance, &pb::ClusterMap::Server::instance);
      if (server == servers.end() || server->duty() == pb::ClusterMap::RETIRED)
        return forgotten(dir);
      WEFT_TRY(add_meta(number_of(NodeId{server->node()}), server->shard(), dir));
    }
    return {};
  }

  Status recall_storage(const ClusterMap& map) {
    const auto& targets = map.message().targets();
    std::map<NodeId, std::vector<Config::Target>> found;
    for (const auto& [dir, instance] : used_) {
      const auto target = std::ranges::find(targets, instance, &pb::ClusterMap::Target::instance);
      if (target == targets.end() || target->duty() == pb::ClusterMap::RETIRED)
        return forgotten(dir);
      found[NodeId{target->node()}].push_back(
          {.id = TargetId{target->id()},
           .dir = dir,
           .pools = {target->pools().begin(), target->pools().end()}});
    }
    for (const auto& [server, its] : found) {
      // With the other drives, the server may still be running where it was.
      const std::string& host = map.server(server)->host();
      if (host != host_ && std::ranges::count(targets, raw(server), &pb::ClusterMap::Target::node) >
                               std::ssize(its)) {
        return fail(EXDEV, "{} is one of the drives of {} on {}, which can only move together",
                    its.front().dir, service_name(server), cli::printable(host));
      }
      const Config::Storage storage{.id = static_cast<uint32_t>(number_of(server)),
                                    .host = host_,
                                    .listen = wish_.listen,
                                    .targets = its,
                                    .metrics = take_metrics_address()};
      WEFT_TRY(add(server, format_server(storage)));
    }
    return {};
  }

  Result<pb::AllotReply> allot(Node& node, pb::AllotRequest request) const {
    request.set_host(host_);
    return node.loop().run(node.view().ask_coordinator(method::allot, std::move(request)));
  }

  Status allot_meta(Node& node, const std::string& dir) {
    pb::AllotRequest request;
    request.set_dir(dir);
    if (wish_.shard) request.set_shard(*wish_.shard);
    if (!config_.meta.empty()) request.set_least_id(config_.meta.back().id + 1);
    WEFT_ASSIGN(const pb::AllotReply reply, allot(node, request));
    return add_meta(reply.id(), reply.shard(), dir);
  }

  Status allot_storage(Node& node) {
    pb::AllotRequest request;
    request.set_targets(blank_.size());
    for (const Config::Storage& storage : config_.storage) {
      request.set_least_id(storage.id + 1);
      for (const Config::Target& target : storage.targets) {
        request.set_least_target(std::max(request.least_target(), raw(target.id) + 1));
      }
    }
    WEFT_ASSIGN(const pb::AllotReply reply, allot(node, request));
    Config::Storage storage{
        .id = reply.id(), .host = host_, .listen = wish_.listen, .metrics = take_metrics_address()};
    for (uint32_t id = reply.first_target(); const std::string& dir : blank_) {
      storage.targets.push_back({.id = TargetId{id++}, .dir = dir, .pools = wish_.pools});
    }
    return add(node_id(Role::storage, storage.id), format_server(storage));
  }

  const Config& config_;
  const Enrolment& wish_;
  std::string host_ = host_name();
  std::vector<std::string> blank_;
  std::map<std::string, uint64_t> used_;  // The instances of their stores.
  std::set<NodeId> servers_;
  std::set<uint32_t> metrics_ports_;
  std::string tables_;
};

}  // namespace

Result<std::vector<NodeId>> enrol(Config& config, const Enrolment& wish) {
  Enroller enroller(config, wish);
  WEFT_TRY(enroller.look());
  if (enroller.all_are_listed()) return enroller.servers();

  WEFT_ASSIGN(const std::string tables, enroller.new_tables());
  WEFT_ASSIGN(std::string text, read_config_text(config.path));
  text += tables;
  Result<Config> grown = parse_config(text, config.path);
  if (!grown) return fail(EINVAL, "the config cannot take the server: {}", grown.error().cause);
  WEFT_ASSIGN(const std::string file, resolve_path(config.path));
  WEFT_TRY(replace_file(file, text));
  config = *std::move(grown);
  return enroller.servers();
}

}  // namespace weft
