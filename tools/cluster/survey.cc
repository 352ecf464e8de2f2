#include "tools/cluster/survey.h"

#include <algorithm>
#include <map>

#include "common/cluster/coordinators.h"
#include "common/proto/cluster_methods.h"
#include "common/trust/key_file.h"
#include "meta/coordinator/admission.h"
#include "tools/cluster/local_etcd.h"
#include "tools/exporter/exporter.h"
#include "tools/paths/control.h"

namespace weft {
namespace {

using State = ServiceState::State;

constexpr Duration answer_timeout = 2s;

const Address* address_in(const ClusterMap& map, NodeId node) {
  const auto found = map.addresses().find(node);
  return found == map.addresses().end() ? nullptr : &found->second;
}

// Without the advice to run the very command that is printing it.
std::string trouble_of(const Error& error) {
  const std::string message = error.message();
  return message.substr(0, message.find(R"(; see "weft status")"));
}

std::string metrics_address(const std::string& metrics, const ServiceState& service) {
  if (metrics.ends_with(":0")) return "";
  return reachable_address(metrics, HostPort::parse(service.address).value_or(HostPort()).host);
}

Task<Status> ask(Node* node, ServiceState* service, Duration timeout) {
  auto report =
      co_await node->endpoint().call(method::report, service->node, {}, {.timeout = timeout});
  if (!report) {
    service->trouble = trouble_of(report.error());
    co_return {};
  }
  service->state = State::up;
  service->address = node->transport().describe(report->address());
  service->metrics = metrics_address(report->metrics(), *service);
  service->dir = report->dir();
  service->pid = report->pid();
  std::ignore = leave_out_retired(node->view().map().message(), *report);
  for (const pb::TargetReport& target : report->targets()) {
    if (target.fault().empty()) continue;
    service->state = State::faulty;
    service->trouble = fmt::format("target {}: {}", target.id(), target.fault());
  }
  for (const uint32_t shard : report->shards()) {
    const pb::Copies* copies = node->view().map().copies_of(ShardId{shard});
    if (report->leading() || copies == nullptr || copies->members(0) != number_of(service->node))
      continue;
    service->state = State::starting;
    service->trouble = fmt::format("it does not serve shard {} yet", shard);
  }
  if (!report->fault().empty()) {
    service->state = State::faulty;
    service->trouble = report->fault();
  }
  service->report = *std::move(report);
  co_return {};
}

Task<> find_who_leads(Node* node, std::vector<ServiceState*> coordinators, Status refreshed,
                      Duration timeout) {
  const auto leads = [](const ServiceState* each) {
    return each->report && each->report->leading();
  };
  if (refreshed && std::ranges::any_of(coordinators, leads)) co_return;
  TaskGroup questions;
  for (ServiceState* each : coordinators) {
    if (refreshed && each->report) {
      // It may have taken charge since it answered.
      *each = {.node = each->node};
      questions.start(ask(node, each, timeout));
    } else if (each->state == State::up) {
      each->state = State::starting;
      each->trouble = refreshed.failed_with(ETIMEDOUT) ? "no coordinator is in charge"
                                                       : trouble_of(refreshed.error());
    }
  }
  std::ignore = co_await questions.join();
}

// Fills in what this machine knows of a service that gave no answer.
void look_locally(const Service& local, ServiceState& service) {
  service.dir = local.home();
  if (service.address.empty()) service.address = local.listen;
  service.metrics = metrics_address(local.metrics, service);
  if (const auto process = local.process(); process && *process) {
    service.state = State::unreachable;
    service.pid = (*process)->pid();
  }
}

// A refusal may be of an earlier process, whose directory has been put right since.
void note_refusal(const pb::ServiceReport::Refusal& refusal, ServiceState& service) {
  if (service.report) return;
  service.refused = service.pid == refusal.pid();
  if (service.refused || !service.pid) service.trouble = refusal.cause();
}

// A group that is yet to return to its first home is about to be compared once more.
bool is_healed(const pb::ClusterMap::Group& group) {
  return is_in_sync(group.copies()) && !is_moving(group.copies()) &&
         group.copies().members(0) == group.copies().homes(0);
}

bool is_healed(const pb::ClusterMap::Shard& shard) {
  return is_in_sync(shard.copies()) && !is_moving(shard.copies());
}

Survey::Progress progress_of(const auto& places) {
  const auto whole = [](const auto& place) { return is_healed(place); };
  return {.in_sync = static_cast<size_t>(std::ranges::count_if(places, whole)),
          .all = static_cast<size_t>(places.size())};
}

// A server that has been replaced, and then taken out of the config, is no longer the cluster's.
bool holds_any(const ClusterMap& map, NodeId server) {
  if (map.duty_of(server) == pb::ClusterMap::DRAINING) return true;
  if (role_of(server) == Role::meta) {
    return std::ranges::any_of(map.message().shards(), [&](const auto& shard) {
      return involves(shard.copies(), number_of(server));
    });
  }
  return std::ranges::any_of(map.targets(), [&](const auto& target) {
    return target.second.node == server &&
           std::ranges::any_of(map.message().groups(), [&](const auto& group) {
             return involves(group.copies(), raw(target.first));
           });
  });
}

// Any user of a mount has its pass.
Result<Key> key_for(const pb::MountInfo& mount) {
  Result<Key> key = find_strongest_key(mount.keys());
  if (key || names_a_key()) return key;
  return Key::parse(mount.pass());
}

// A client's host lacks the key that etcd asks for.
std::vector<Service> askable_services(const Config& config) {
  std::vector<Service> services = services_of(config);
  std::erase_if(services, [](const Service& service) {
    return !service.etcd.key.empty() && ::access(service.etcd.key.c_str(), R_OK) != 0;
  });
  return services;
}

struct Whereabouts {
  Contact contact;
  std::vector<Service> expected;
};

Result<Whereabouts> locate(const cli::Arguments& arguments) {
  std::optional<std::string> path = arguments.value("--cluster");
  if (!arguments.operands.empty()) {
    path = arguments.operands.front();
    const Result<pb::MountInfo> mount = mount_info_of(*path);
    if (mount) {
      return Whereabouts{.contact = {.cluster = mount->cluster(),
                                     .provider = mount->provider(),
                                     .coordinators = coordinators_of(*mount),
                                     .key = key_for(*mount)}};
    }
    if (!mount.failed_with(EOPNOTSUPP)) return fail(mount.error());
  }
  WEFT_ASSIGN(path, config_path(path));
  const Result<Config> config = load_cluster(*path);
  if (config)
    return Whereabouts{.contact = Contact::from(*config), .expected = askable_services(*config)};
  if (arguments.operands.empty() || !config.failed_with(ENOENT)) return fail(config.error());
  return fail(ENOENT, "{} is not on a Weft mount, and has no {}", *path, config_name);
}

}  // namespace

const char* name_of(ServiceState::State state) {
  switch (state) {
    case State::up:
      return "up";
    case State::starting:
      return "starting";
    case State::faulty:
      return "faulty";
    case State::unreachable:
      return "unreachable";
    case State::down:
      return "down";
  }
  std::unreachable();
}

const ServiceState* Survey::troubled() const {
  const auto found = std::ranges::find_if(
      services, [](const ServiceState& service) { return service.state != State::up; });
  return found == services.end() ? nullptr : &*found;
}

Survey::Progress Survey::groups() const { return progress_of(map.message().groups()); }
Survey::Progress Survey::shards() const { return progress_of(map.message().shards()); }

bool Survey::in_sync() const {
  return groups().in_sync == groups().all && shards().in_sync == shards().all;
}

bool Survey::agreed() const {
  return std::ranges::all_of(services, [this](const ServiceState& service) {
    const Role role = role_of(service.node);
    if (service.state != State::up || (role != Role::storage && role != Role::meta)) return true;
    const auto passed_over = [&](const auto& target) {
      return target.second.node == service.node && target.second.down &&
             target.second.duty != pb::ClusterMap::RETIRED;
    };
    return service.report && service.report->map_version() >= map.version() &&
           std::ranges::none_of(map.targets(), passed_over);
  });
}

Task<Survey> survey(Node* node, std::vector<Service> expected, Duration timeout) {
  std::map<NodeId, ServiceState> services;
  const auto entry = [&services](NodeId id) {
    return &services.try_emplace(id, ServiceState{.node = id}).first->second;
  };
  TaskGroup questions;
  std::vector<ServiceState*> coordinators;
  for (size_t id = 0; id < node->coordinators(); ++id) {
    questions.start(
        ask(node, coordinators.emplace_back(entry(node_id(Role::coordinator, id))), timeout));
  }
  for (const Service& service : expected) {
    ServiceState* state = entry(service.node);
    if (role_of(service.node) == etcd_role)
      questions.start(ask_etcd(&node->loop(), service, state));
  }

  // Each silent coordinator can take a second of it.
  const Status refreshed =
      co_await node->view().refresh(timeout + (1s * (coordinators.size() - 1)));
  const ClusterMap map = refreshed ? node->view().map() : ClusterMap();
  for (const auto& server : map.message().servers()) {
    if (holds_any(map, NodeId{server.node()})) entry(NodeId{server.node()});
  }
  const auto is_retired = [&map](NodeId id) { return map.duty_of(id) == pb::ClusterMap::RETIRED; };
  for (auto& [id, service] : services) {
    if (role_of(id) == Role::coordinator || role_of(id) == etcd_role || is_retired(id)) continue;
    if (const Address* address = address_in(map, id)) {
      service.address = node->transport().describe(*address);
      questions.start(ask(node, &service, timeout));
    } else {
      service.trouble = refreshed ? "it has not joined the cluster"
                                  : "only the coordinator in charge knows its address";
    }
  }
  std::ignore = co_await questions.join();
  co_await find_who_leads(node, coordinators, refreshed, timeout);

  for (const Service& local : expected) {
    if (!services[local.node].report) look_locally(local, services[local.node]);
  }
  for (const ServiceState* coordinator : coordinators) {
    if (!coordinator->report || !coordinator->report->leading()) continue;
    for (const auto& refusal : coordinator->report->refusals()) {
      const auto found = services.find(NodeId{refusal.node()});
      if (found != services.end()) note_refusal(refusal, found->second);
    }
  }
  Survey result{.cluster = node->endpoint().self().cluster,
                .provider = node->transport().provider(),
                .map = map};
  for (auto& [id, service] : services) {
    if (!is_retired(id)) result.services.push_back(std::move(service));
  }
  co_return result;
}

Result<Contact> contact_named_by(const cli::Arguments& arguments) {
  WEFT_ASSIGN(Whereabouts where, locate(arguments));
  return std::move(where.contact);
}

Result<Survey> survey(const cli::Arguments& arguments) {
  WEFT_ASSIGN(const Whereabouts where, locate(arguments));
  WEFT_ASSIGN(const auto loop, EventLoop::create());
  WEFT_ASSIGN(const auto node, Node::open_client(*loop, where.contact));
  return loop->run(survey(node.get(), where.expected, answer_timeout));
}

}  // namespace weft
