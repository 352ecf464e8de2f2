#pragma once

#include <string>

#include "tools/cluster/survey.h"

// The members of etcd that a config lists for Weft to run.
namespace weft {

// The program's path, or what to install.
Result<std::string> find_etcd();

// One certificate is the authority, and stands for every member and every coordinator.
Status create_etcd_certificate(const std::string& cluster, const Config::Etcd& etcd);

Result<std::vector<std::string>> etcd_arguments(const Config& config, const Config::Etcd& etcd,
                                                const Config::Etcd::Member& member);

// Fills in the state of a member that runs and answers, and else only its trouble.
Task<Status> ask_etcd(EventLoop* loop, Service member, ServiceState* state);

}  // namespace weft
