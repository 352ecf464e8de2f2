#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <utility>
#include <vector>

// What one interval shows.
namespace weft::top {

enum class View : uint8_t { job, client, server, shard };
inline constexpr std::array views{View::job, View::client, View::server, View::shard};

enum class State : uint8_t {
  up,
  starting,  // A shard's primary that does not serve it yet.
  faulty,    // It answers, but a target or its store has failed.
  silent,    // It has not answered since the frame before.
  down,      // Nor does the coordinator hear from it.
};

enum class Figure : uint8_t {
  read_rate,
  write_rate,
  operation_rate,
  change_rate,
  mean_ms,
  p99_ms,
  wait_ms,
  running,
  queued,
  cache_hit_share,
  name_hit_share,
  cpu_share,
  fault_rate,
};
inline constexpr size_t figure_count = std::to_underlying(Figure::fault_rate) + 1;

struct Row {
  std::optional<double>& operator[](Figure which) { return figures.at(std::to_underlying(which)); }
  const std::optional<double>& operator[](Figure which) const {
    return figures.at(std::to_underlying(which));
  }

  std::string name;  // Any bytes.
  uint64_t id = 0;   // A client's session, or the number of a server or a shard.
  uint32_t pid = 0;  // Of a client.
  State state = State::up;
  std::optional<double> seconds;  // What its rates cover, unless it is a job.
  std::array<std::optional<double>, figure_count> figures;
};

struct Frame {
  std::vector<Row>& operator[](View view) { return rows.at(std::to_underlying(view)); }
  const std::vector<Row>& operator[](View view) const { return rows.at(std::to_underlying(view)); }

  std::string cluster;
  double unix_seconds = 0;
  std::vector<std::string> unanswered;  // Services, with those that have no row.
  std::array<std::vector<Row>, views.size()> rows;
};

}  // namespace weft::top
