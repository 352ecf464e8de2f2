#include "tools/sweep/keys.h"

#include <algorithm>
#include <cmath>

#include "common/config/quantity.h"
#include "common/config/settings.h"
#include "common/layout/layout.h"
#include "meta/placement/policies.h"
#include "tools/cluster/split.h"
#include "tools/sizing/inputs.h"

namespace weft::sweep {
namespace {

using sim::Model;
using sim::Trial;

// Each kind of value has a `parse`, and a `show` that is its inverse.

template <int64_t Least, int64_t Most>
struct Count {
  static Result<int64_t> parse(const std::string& text) { return parse_integer(text, Least, Most); }
  static Value show(uint64_t count) { return {std::to_string(count), count}; }
};

struct Switch {
  static Result<bool> parse(const std::string& text) {
    if (text == "true" || text == "false") return text == "true";
    return fail(EINVAL, R"("{}" is neither true nor false)", text);
  }
  static Value show(bool on) { return {on ? "true" : "false"}; }
};

struct Size {
  static Result<uint64_t> parse(const std::string& text) {
    WEFT_ASSIGN(const uint64_t bytes, parse_size(text));
    if (bytes == 0 || bytes > 1024 * gib) return fail(EINVAL, "it is from 1 byte to 1 TiB");
    return bytes;
  }
  static Value show(uint64_t bytes) { return {format_size(bytes), bytes}; }
};

struct StripeSize {
  static Result<uint64_t> parse(const std::string& text) {
    if (text == "default") return 0;
    WEFT_ASSIGN(const uint64_t bytes, parse_size(text));
    pb::LayoutSpec spec;
    spec.add_extents()->set_stripe_size(bytes);
    WEFT_TRY(check_spec(spec));
    return bytes;
  }
  static Value show(uint64_t bytes) { return bytes == 0 ? Value{"default"} : Size::show(bytes); }
};

struct StripeCount {
  static Result<int64_t> parse(const std::string& text) {
    if (text == "default" || text == "all") return text == "all" ? -1 : 0;
    return parse_integer(text, -1, max_stripe_count);
  }
  static Value show(int32_t count) {
    if (count <= 0) return {count == 0 ? "default" : "all"};
    return {std::to_string(count), count};
  }
};

struct Split {
  static Result<uint32_t> parse(const std::string& text) { return parse_split(text); }
  static Value show(uint32_t names) {
    if (names == 0 || names == meta::never_split) return {names == 0 ? "default" : "never"};
    return {std::to_string(names), names};
  }
};

template <auto Find>
struct Policy {
  static Result<std::string> parse(const std::string& text) {
    WEFT_ASSIGN(const auto* policy, Find(text));
    return std::string(policy->name);
  }
  static Value show(const std::string& name) { return {*parse(name)}; }
};

struct WorkloadName {
  static Result<sim::Workload> parse(const std::string& text) {
    std::string known;
    for (const auto& [name, workload] : sim::workload_names) {
      if (name == text) return workload;
      known.append(known.empty() ? "" : ", ").append(name);
    }
    return fail(EINVAL, R"("{}" is not a workload; there are {})", text, known);
  }
  static Value show(sim::Workload workload) {
    const auto* found =
        std::ranges::find(sim::workload_names, workload, [](auto& each) { return each.second; });
    return {std::string(found->first)};
  }
};

struct Rate {
  static Result<uint64_t> parse(const std::string& text) {
    if (text == "unlimited") return 0;
    WEFT_ASSIGN(const double rate, sizing::parse_rate(text));
    if (rate != 0 && (rate < sim::least_rate || rate > 1e15)) {
      return fail(EINVAL, R"("{}" is not a rate from 1kB/s to 1PB/s)", text);
    }
    return std::llround(rate);
  }
  static Value show(uint64_t rate) {
    if (rate == 0) return {"unlimited"};
    if (rate % 1000 != 0 && rate % kib == 0) return {format_size(rate) + "/s", rate};
    if (rate < 1'000'000'000) return {fmt::format("{} MB/s", rate / 1e6), rate};
    return {fmt::format("{} GB/s", rate / 1e9), rate};
  }
};

struct Time {
  static Result<Duration> parse(const std::string& text) {
    if (text == "0") return 0ns;
    WEFT_ASSIGN(const Duration time, parse_duration(text));
    if (time > sim::longest_time) {
      return fail(EINVAL, R"("{}" is longer than {:g}s)", text, in_seconds(sim::longest_time));
    }
    return time;
  }
  static Value show(Duration time) {
    if (time < 1ms) return {fmt::format("{}us", time.count() / 1e3), in_seconds(time)};
    return {format_duration(time), in_seconds(time)};
  }
};

struct Factor {
  static Result<double> parse(const std::string& text) {
    char* end = nullptr;
    const double factor = std::strtod(text.c_str(), &end);
    if (*end == '\0' && factor >= 1 && factor <= sim::most_slowness) return factor;
    return fail(EINVAL, R"("{}" is not a number from 1 to {:g})", text, sim::most_slowness);
  }
  static Value show(double factor) { return {fmt::format("{}", factor), factor}; }
};

template <class T>
auto& field(auto& point, T Trial::* member) {
  return point.trial.*member;
}

template <class T>
auto& field(auto& point, T Model::* member) {
  return point.model.*member;
}

template <class Kind, auto Member>
constexpr Key key(std::string_view name) {
  return {.name = name,
          .set = [](Point& point, const std::string& text) -> Status {
            WEFT_ASSIGN(field(point, Member), Kind::parse(text));
            return {};
          },
          .get = [](const Point& point) { return Kind::show(field(point, Member)); }};
}

constexpr std::array keys{
    key<WorkloadName, &Trial::workload>("workload"),
    key<Count<1, sim::most_clients>, &Trial::clients>("clients"),
    key<Count<1, sim::most_servers>, &Trial::servers>("servers"),
    key<Count<1, sim::most_shards>, &Trial::shards>("shards"),
    key<Count<1, max_copies>, &Trial::copies>("copies"),
    key<StripeSize, &Trial::stripe_size>("stripe_size"),
    key<StripeCount, &Trial::stripe_count>("stripe_count"),
    key<Policy<meta::data_policy>, &Trial::data_policy>("data_policy"),
    key<Policy<meta::directory_policy>, &Trial::directory_policy>("directory_policy"),
    key<Split, &Trial::split_entries>("split"),
    key<Count<0, UINT32_MAX>, &Trial::seed>("seed"),
    key<Switch, &Trial::spread>("spread"),
    key<Size, &Trial::bytes>("bytes"),
    key<Count<1, 100'000'000>, &Trial::files>("files"),
    key<Count<1, 65536>, &Trial::directories>("directories"),
    key<Rate, &Model::client_link>("model.client_link"),
    key<Rate, &Model::server_link>("model.server_link"),
    key<Time, &Model::link_latency>("model.link_latency"),
    key<Rate, &Model::drive_read>("model.drive_read"),
    key<Rate, &Model::drive_write>("model.drive_write"),
    key<Time, &Model::drive_latency>("model.drive_latency"),
    key<Time, &Model::drive_sync>("model.drive_sync"),
    key<Time, &Model::client_wake>("model.client_wake"),
    key<Time, &Model::client_message>("model.client_message"),
    key<Time, &Model::client_mib>("model.client_mib"),
    key<Time, &Model::client_call>("model.client_call"),
    key<Time, &Model::server_wake>("model.server_wake"),
    key<Time, &Model::server_message>("model.server_message"),
    key<Time, &Model::server_mib>("model.server_mib"),
    key<Time, &Model::shard_wake>("model.shard_wake"),
    key<Time, &Model::shard_message>("model.shard_message"),
    key<Time, &Model::shard_change>("model.shard_change"),
    key<Count<0, 4096>, &Model::cores>("model.cores"),
    key<Count<1, 100>, &Model::shard_percent>("model.shard_percent"),
    key<Factor, &Model::slow_server>("model.slow_server"),
};

}  // namespace

std::span<const Key> all_keys() { return keys; }

}  // namespace weft::sweep
