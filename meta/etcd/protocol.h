#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "common/runtime/clock.h"
#include "common/runtime/result.h"

// The part of etcd's JSON gateway that Weft uses, as pure functions.
namespace weft::etcd {

struct Request {
  std::string path;
  std::string body;
  bool slow = false;  // It waits for etcd's disks, or moves many bytes.
};

// Reads are linearizable.
Request get(std::string_view key);
Request grant(std::chrono::seconds ttl);
Request renew(int64_t lease);
Request revoke(int64_t lease);
Request compact(int64_t revision);
Request member_status();

// Steps that are taken only if a key was last changed at a given revision. 0 is for an absent key.
class Transaction {
 public:
  Transaction(std::string_view key, int64_t revision);

  Transaction& and_if(std::string_view key, int64_t revision);
  Transaction& get(std::string_view key);  // One at most, and as the first step.
  Transaction& put(std::string_view key, std::string_view value, int64_t lease = 0);
  Transaction& erase_below(std::string_view folder);  // The keys that start with it and "/".

  [[nodiscard]] Request request() const;

 private:
  Transaction& add(std::string_view step);

  std::string conditions_;
  std::string steps_;
};

// Of any request. What the reply lacks is zero.
struct Reply {
  struct Entry {
    std::string value;
    int64_t revision = 0;  // Of its last change.
    int64_t lease = 0;
  };

  uint64_t cluster = 0;
  uint64_t member = 0;
  uint64_t term = 0;  // Raft's, of the last entry that the member had applied.
  int64_t revision = 0;

  std::optional<Entry> entry;
  bool succeeded = false;
  int64_t lease = 0;
  int64_t ttl_s = 0;
  uint64_t leader = 0;
};

// Fails with EREMOTEIO for etcd's own refusal, and with EBADMSG for what is no reply of etcd's.
Result<Reply> parse_reply(int status, std::string_view body);

// Says which pieces and patches hold the map.
struct MapHead {
  static Result<MapHead> parse(std::string_view text);
  [[nodiscard]] std::string text() const;

  uint64_t slot = 0;  // 0 or 1.
  uint64_t size = 0;  // Of the pieces together.
  uint64_t patches = 0;
  uint64_t history_bytes = 0;  // Saved since etcd's history was last compacted.
};

}  // namespace weft::etcd
