#include "tools/cluster/reshaper.h"

#include <cstdio>
#include <thread>

#include "common/config/quantity.h"
#include "common/proto/cluster_methods.h"
#include "meta/coordinator/reshaping.h"
#include "tools/cli/json.h"
#include "tools/cli/output.h"
#include "tools/cli/plural.h"
#include "tools/cli/progress.h"
#include "tools/cluster/holdings.h"

namespace weft {
namespace {

using cli::Json;

constexpr Duration answer_timeout = 2s;
constexpr Duration look_interval = 400ms;
constexpr Duration line_interval = 10s;  // Of progress that does not go to a terminal.
constexpr Duration request_timeout = 15s;
constexpr int moves_per_request = 1024;

// Those that are down can do nothing about it, and hold up nothing but a move.
bool is_settled(const pb::Copies& copies, const std::function<bool(uint32_t)>& is_down) {
  return copies.compared() && !is_moving(copies) &&
         std::ranges::all_of(copies.homes(), [&](uint32_t home) {
           return lists(copies.members(), home) || is_down(home);
         });
}

bool is_settled(const ClusterMap& map, const pb::ClusterMap::Group& group) {
  const pb::Copies& copies = group.copies();
  const bool handed_back =
      copies.members(0) == copies.homes(0) || !lists(copies.members(), copies.homes(0));
  return handed_back &&
         is_settled(copies, [&map](uint32_t id) { return map.targets().at(TargetId{id}).down; });
}

bool is_settled(const ClusterMap& map, const pb::ClusterMap::Shard& shard) {
  return is_settled(shard.copies(),
                    [&map](uint32_t id) { return map.server(node_id(Role::meta, id))->down(); });
}

bool is_settled(const Survey& found) {
  const auto settled = [&found](const auto& place) { return is_settled(found.map, place); };
  return std::ranges::all_of(found.map.message().groups(), settled) &&
         std::ranges::all_of(found.map.message().shards(), settled) &&
         std::ranges::none_of(found.services, [](const ServiceState& service) {
           return service.state == ServiceState::State::starting;
         });
}

// Whether those that answer have taken in that map, and freed what it has left them without.
bool have_caught_up(const Survey& found, uint64_t version) {
  return std::ranges::all_of(found.services, [version](const ServiceState& service) {
    if (!service.report || role_of(service.node) == Role::coordinator) return true;
    return service.report->map_version() >= version &&
           std::ranges::all_of(service.report->targets(), [version](const auto& target) {
             return target.freed_version() >= version || !target.fault().empty();
           });
  });
}

Result<std::optional<uint64_t>> rate_in(const cli::Arguments& arguments) {
  const std::optional<std::string> text = arguments.value("--rate");
  if (!text) return std::nullopt;
  WEFT_ASSIGN(const uint64_t rate, cli::for_flag("--rate", parse_size(*text)));
  if (rate < mib) return fail(cli::bad_usage, "--rate: {} is less than 1M", *text);
  return rate;
}

}  // namespace

Result<std::unique_ptr<Reshaper>> Reshaper::open(const cli::Arguments& arguments) {
  std::unique_ptr<Reshaper> reshaper(new Reshaper(arguments));
  WEFT_ASSIGN(reshaper->rate_, rate_in(arguments));
  WEFT_ASSIGN(const Contact contact, contact_named_by(arguments));
  WEFT_ASSIGN(reshaper->loop_, EventLoop::create());
  WEFT_ASSIGN(reshaper->node_, Node::open_admin(*reshaper->loop_, contact));
  WEFT_TRY(reshaper->loop_->run(reshaper->node_->view().refresh(request_timeout)));
  WEFT_TRY(reshaper->look());
  return reshaper;
}

Status Reshaper::look() {
  Survey found = loop_->run(survey(node_.get(), {}, answer_timeout));
  if (found.map.version() == 0) return fail(ETIMEDOUT, "no coordinator is in charge");
  found_ = std::move(found);
  for (const ServiceState& service : found_.services) {
    if (!service.report) continue;
    for (const pb::TargetReport& target : service.report->targets()) {
      const uint64_t healed = target.healed_bytes();
      uint64_t& last = healed_bytes_.try_emplace(target.id(), healed).first->second;
      copied_bytes_ += healed >= last ? healed - last : healed;  // It starts anew at a restart.
      last = healed;
    }
  }
  return {};
}

Result<pb::ReshapeRequest> Reshaper::selection(pb::ClusterMap::Duty duty) const {
  pb::ReshapeRequest request;
  request.set_duty(duty);
  for (const auto& [key, value] : arguments_.flags) {
    if (key != "--target" && key != "--storage" && key != "--meta") continue;
    WEFT_ASSIGN(const int64_t id, cli::for_flag(key, parse_integer(value, 0, UINT32_MAX)));
    if (key == "--target") request.add_targets(id);
    if (key == "--meta") request.add_metas(id);
    if (key != "--storage") continue;
    const NodeId server = node_id(Role::storage, id);
    if (found_.map.server(server) == nullptr)
      return fail(ENOENT, "the cluster has no {}", name_of(server));
    const bool whole = found_.map.duty_of(server) == pb::ClusterMap::RETIRED;
    for (const auto& [target, known] : found_.map.targets()) {
      if (known.node == server && (whole || known.duty != pb::ClusterMap::RETIRED))
        request.add_targets(raw(target));
    }
  }
  if (!request.targets().empty() || !request.metas().empty()) return request;
  return fail(cli::bad_usage, "say which, with --target, --storage or --meta");
}

Result<Holdings> Reshaper::measure(const std::function<bool(const pb::Copies&)>& is_needed) {
  return loop_->run(measure_holdings(&node_->view(), &found_, is_needed));
}

// In pieces that fit a message. If only some arrive, the next run plans the rest.
Status Reshaper::send(pb::ReshapeRequest request) {
  if (rate_) request.set_move_rate(*rate_);
  auto left = std::move(*request.mutable_moves());
  do {
    request.clear_moves();
    for (; !left.empty() && request.moves_size() < moves_per_request; left.RemoveLast()) {
      *request.add_moves() = *left.rbegin();
    }
    WEFT_TRY(loop_->run(node_->view().ask_coordinator(method::reshape, request, request_timeout)));
  } while (!left.empty());
  return look();
}

Result<bool> Reshaper::carry_out(pb::ReshapeRequest request, const Holdings& holdings) {
  WEFT_ASSIGN(const pb::ClusterMap planned, reshaped(found_.map.message(), request));
  note_moves(planned, holdings);
  if (arguments_.has("--dry-run")) return false;
  WEFT_TRY(send(std::move(request)));
  if (arguments_.has("--no-wait")) return false;
  WEFT_TRY(follow());
  return true;
}

void Reshaper::note_moves(const pb::ClusterMap& map, const Holdings& holdings) {
  for (const auto& group : map.groups()) {
    const pb::Copies& copies = group.copies();
    if (!is_moving(copies)) continue;
    const auto arrivals = std::ranges::count_if(
        copies.homes(), [&copies](uint32_t home) { return !lists(copies.members(), home); });
    moves_[group.id()] = {.from = {copies.members().begin(), copies.members().end()},
                          .to = {copies.homes().begin(), copies.homes().end()},
                          .bytes = arrivals * holdings.bytes_of(group.id())};
  }
}

Status Reshaper::follow() {
  cli::ProgressLine line(line_interval);
  std::optional<uint64_t> settled_at;
  std::pair<uint64_t, uint64_t> advance;
  Instant advanced = now();
  for (Status seen;; seen = look()) {
    if (seen && !settled_at && is_settled(found_)) settled_at = found_.map.version();
    if (seen && settled_at && have_caught_up(found_, *settled_at)) return {};

    std::string trouble = seen ? "" : seen.error().message();
    if (const ServiceState* service = found_.troubled(); seen && service != nullptr)
      trouble = fmt::format("{} is {}", service_name(service->node), name_of(service->state));
    const std::pair latest(found_.map.version(), copied_bytes_);
    if (std::exchange(advance, latest) != latest || trouble.empty()) advanced = now();
    if (now() - advanced > node_->endpoint().timeout()) {
      return fail(ETIMEDOUT, "{}; the moves go on once that is mended, and a rerun follows them",
                  trouble);
    }
    line.show(progress() + (trouble.empty() ? "" : "; " + trouble));
    std::this_thread::sleep_for(look_interval);
  }
}

uint64_t Reshaper::bytes_to_move() const {
  uint64_t bytes = 0;
  for (const auto& [group, move] : moves_) bytes += move.bytes;
  return bytes;
}

std::string Reshaper::progress() const {
  const auto moved = std::ranges::count_if(moves_, [this](const auto& move) {
    return !is_moving(*found_.map.copies_of(GroupId{move.first}));
  });
  return fmt::format("Moved {} of {} groups; copied {} of about {}", moved, moves_.size(),
                     format_rounded_size(copied_bytes_), format_rounded_size(bytes_to_move()));
}

void Reshaper::report(bool ended) const {
  if (arguments_.has("--json")) {
    Json::Array moves;
    for (const auto& [group, move] : moves_) {
      moves.emplace_back(Json::Object{{"group", group},
                                      {"from", Json::list(move.from)},
                                      {"to", Json::list(move.to)},
                                      {"bytes", move.bytes}});
    }
    return cli::print_json(Json::Object{{"ended", ended},
                                        {"bytes", bytes_to_move()},
                                        {"copied_bytes", copied_bytes_},
                                        {"moves", std::move(moves)}});
  }
  if (moves_.empty()) return;
  const std::string extent = fmt::format("{} with {}", cli::counted(moves_.size(), "group"),
                                         format_rounded_size(bytes_to_move()));
  if (ended) {
    cli::say("Moved {}.", extent);
  } else if (arguments_.has("--dry-run")) {
    cli::say("It would move {}.", extent);
  } else {
    cli::say(R"(Moving {}; see "weft status".)", extent);
  }
}

}  // namespace weft
