// Configs, and the sizes, durations and addresses in them.
#include "common/config/config.h"

#include "common/config/quantity.h"
#include "common/config/settings_table.h"
#include "tests/fuzz/targets/targets.h"

namespace weft::fuzz {
namespace {

constexpr const char* path = "/cluster.toml";

std::vector<std::string> seeds() {
  Config config{.cluster = "lab",
                .coordinators = {{.listen = "a:1", .dir = "c0"}},
                .meta = {{.dir = "m0"}, {.id = 1, .listen = "[::1]:0", .dir = "/m1"}},
                .storage = {{.listen = "b:2", .targets = {{.dir = "t0", .pools = {"fast"}}}}}};
  std::string settings = format_config(config) + "[pools.fast]\ncopies = 2\n[settings]\n";
  for (const Setting& setting : all_settings()) {
    settings += fmt::format("{} = '{}'\n", setting.key, setting.format(setting.get(Settings{})));
  }
  config.coordinators.push_back({.id = 1, .listen = "b:1", .dir = "c1"});
  config.etcd = {.endpoints = {"https://a:3", "https://[::1]:3"},
                 .ca = "ca",
                 .cert = "cert",
                 .key = "key",
                 .members = {{.listen = "a:3", .peer = "a:4", .dir = "e0"}}};
  const std::string with_etcd = format_config(config);
  return {settings, with_etcd.substr(0, with_etcd.find("# The defaults")), "1.5 GiB", "90min",
          "[::1]:80"};
}

// What is accepted can be written, and then reads back the same.
bool run(std::string_view text) {
  const Result<uint64_t> size = parse_size(text);
  if (size) WEFT_ASSERT(parse_size(format_size(*size)).value() == *size);
  const Result<Duration> duration = parse_duration(text);
  if (duration) WEFT_ASSERT(parse_duration(format_duration(*duration)).value() == *duration);
  const Result<HostPort> address = HostPort::parse(text);
  if (address) WEFT_ASSERT(HostPort::parse(address->text()).value().text() == address->text());

  const Result<Config> config = parse_config(text, path);
  if (!config) return size || duration || address;
  std::ignore = with_coordinator_at(std::string(text), path, 0, "z:9");
  const std::string written = format_config(*config);
  const Result<Config> again = parse_config(written, path);
  WEFT_ASSERT(again ? format_config(*again) == written
                    : again.error().cause.contains("is longer than"));
  return true;
}

}  // namespace

Target config() { return {.name = "config", .quick_runs = 5000, .seeds = seeds, .run = run}; }

}  // namespace weft::fuzz
