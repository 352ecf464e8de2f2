#include "tools/doctor/observe/gauge.h"

#include "common/cluster/sharing.h"
#include "tools/cli/output.h"

namespace weft::doctor {
namespace {

constexpr Duration answer_timeout = 2s;

void add_server(const pb::ServiceReport& from, const pb::ServiceReport& to, Surroundings& cluster) {
  for (const pb::TargetReport& target : to.targets()) {
    const auto earlier = std::ranges::find(from.targets(), target.id(), &pb::TargetReport::id);
    if (earlier == from.targets().end() || !cluster.targets.contains(target.id())) continue;
    cluster.targets[target.id()].bytes = growth(earlier->traffic_bytes(), target.traffic_bytes());
  }
  for (const auto& [method, count] : to.requests()) {
    const uint64_t more =
        growth(from.requests().contains(method) ? from.requests().at(method) : 0, count);
    if (method == "write") cluster.write_requests += more;
    if (method.starts_with("read")) cluster.read_requests += more;
  }
}

}  // namespace

Result<Gauge> Gauge::open(EventLoop& loop, const std::string& mount) {
  WEFT_ASSIGN(const Contact contact, contact_named_by({.operands = {mount}}));
  WEFT_ASSIGN(auto node, Node::open_client(loop, contact));
  return Gauge(std::move(node), contact.key->rights().level == Needs::server_key);
}

Gauge::Reading Gauge::take() {
  Reading reading{.survey = node_->loop().run(survey(node_.get(), {}, answer_timeout))};
  // A silent server would be waited for once more.
  if (has_server_key_ && reading.survey.troubled() == nullptr) {
    reading.jobs = node_->loop().run(ask_job_uses(&node_->view()));
  }
  return reading;
}

Surroundings Gauge::read(JobId job) {
  const Reading last = take();
  const ClusterMap& map = node_->view().map();
  const pb::Sharing::Terms terms = terms_of(map.message().sharing(), job);
  Surroundings cluster{.troubles = troubles_in(last.survey),
                       .shards = map.shard_count(),
                       .sharing = !map.message().sharing().off(),
                       .weight = terms.weight(),
                       .cap = terms.cap()};
  for (const auto& [id, target] : map.targets()) {
    if (target.duty != pb::ClusterMap::RETIRED)
      cluster.targets[raw(id)].server = number_of(target.node);
  }
  for (const ServiceState& service : last.survey.services) {
    if (!service.report) continue;
    cluster.clients = std::max(cluster.clients, service.report->sessions());
    const auto earlier =
        std::ranges::find(first_.survey.services, service.node, &ServiceState::node);
    if (role_of(service.node) == Role::storage && earlier != first_.survey.services.end() &&
        earlier->report) {
      add_server(*earlier->report, *service.report, cluster);
    }
  }
  if (first_.survey.troubled() != nullptr || !first_.jobs.unanswered.empty()) return cluster;
  for (const auto& [key, use] : last.jobs.uses) {
    const pb::JobUseReply::Job& earlier = first_.jobs.uses[key];
    cluster.jobs[key.second].read_bytes += growth(earlier.read_bytes(), use.read_bytes());
    cluster.jobs[key.second].written_bytes += growth(earlier.written_bytes(), use.written_bytes());
  }
  return cluster;
}

std::vector<std::string> troubles_in(const Survey& survey) {
  std::vector<std::string> troubles;
  for (const ServiceState& service : survey.services) {
    if (service.state == ServiceState::State::up) continue;
    troubles.push_back(fmt::format("{} is {}: {}", service_name(service.node),
                                   name_of(service.state), cli::printable(service.trouble)));
  }
  return troubles;
}

}  // namespace weft::doctor
