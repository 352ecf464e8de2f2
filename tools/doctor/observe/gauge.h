#pragma once

#include "tools/cluster/job_use.h"
#include "tools/cluster/survey.h"
#include "tools/doctor/evidence.h"

namespace weft::doctor {

// Reads a cluster's counters when a watch begins and when it ends, with this user's best key.
class Gauge {
 public:
  // Takes the first reading.
  static Result<Gauge> open(EventLoop& loop, const std::string& mount);

  // What has happened since. `job` is whose terms to give.
  Surroundings read(JobId job);

 private:
  struct Reading {
    Survey survey;
    JobUses jobs;
  };

  Gauge(std::unique_ptr<Node> node, bool has_server_key)
      : node_(std::move(node)), has_server_key_(has_server_key), first_(take()) {}

  Reading take();

  std::unique_ptr<Node> node_;
  bool has_server_key_;
  Reading first_;
};

// One line for each service that is not up.
std::vector<std::string> troubles_in(const Survey& survey);

}  // namespace weft::doctor
