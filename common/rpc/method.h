#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>

namespace weft {

// Each lane has slots of its own, so calls that wait never crowd out those that end the wait.
enum class Lane : uint8_t {
  normal,
  waiting,  // May wait for another client, for another transaction, or behind reads.
  control,  // Never waits for a call in another lane from the same sender.
};

inline constexpr uint16_t slots_per_lane = 128;
inline constexpr uint16_t slots_per_channel = 3 * slots_per_lane;

// What a server does when a request comes again after it was answered.
enum class Repeat : uint8_t { rerun, replay };

// The weakest key that may call a method. A mount gives its users passes.
enum class Needs : uint8_t { pass, client_key, server_key };

struct MethodInfo {
  uint16_t id = 0;
  std::string_view name;
  Repeat repeat = Repeat::rerun;
  Lane lane = Lane::normal;
  Needs needs = Needs::server_key;
};

template <class RequestType, class ReplyType>
struct Method : MethodInfo {
  using Request = RequestType;
  using Reply = ReplyType;
};

// By method name.
using MethodCounts = std::map<std::string, uint64_t, std::less<>>;

}  // namespace weft
