#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

// From a training job to the storage that it needs. Sizes are in bytes, and times in seconds.
namespace weft::sizing {

struct Job {
  double parameters = 0;
  double weight_bytes = 2;  // For each parameter, as is the next.
  double checkpoint_bytes = 14;
  double keep = 3;
  double archive = 0;  // Checkpoints in object storage.
  double window = 60;  // Within which a checkpoint must be written.
  double interval = 3600;
  double gpus = 8;
  double read_per_gpu = 0;
  double dataset = 0;
  double extra = 0;
  std::optional<double> object_rate;  // Given if the dataset's home is object storage.
};

// What one server moves for its clients. Writing includes making the copies.
struct ServerRates {
  double read = 0;
  double write = 0;
};

// The defaults are assumptions, and none was measured.
struct Hardware {
  double copies = 1;
  double fill_percent = 80;
  double drive_size = 15.36e12;
  double drive_read = 6e9;
  double drive_write = 3e9;
  double drives_per_server = 12;
  double link = 25e9;
  double links_per_server = 2;
  double gpus_per_node = 8;
  double node_cache = 0;
  double snapshot_rate = 10e9;  // From one GPU to its node's memory.
  std::optional<ServerRates> measured;
};

enum class Unit : uint8_t { bytes, rate, seconds, share, count, number };

// To four digits, with powers of 1000: "10.08 TB", "466.7 MB/s", "1.5%".
std::string format_figure(double value, Unit unit);

struct Step {
  std::string_view key;
  std::string_view label;
  std::string arithmetic;
  double value = 0;
  Unit unit = Unit::number;
};

struct Section {
  std::string_view title;
  bool applies = true;  // Otherwise the job has nothing of the kind.
  std::vector<Step> steps;
};

struct Tier {
  std::string_view name;
  double bytes = 0;
  std::vector<std::string> holds;
};

struct Plan {
  std::vector<Section> sections;
  std::string_view limit;  // What sets the number of servers: "capacity", "bandwidth" or "copies".
  std::vector<Tier> tiers;
};

// The interval is at least the window. Whatever describes time or hardware is above 0, but for the
// node's cache.
Plan make_plan(const Job& job, const Hardware& hardware);

}  // namespace weft::sizing
