#pragma once

#include <cstdint>
#include <string>
#include <utility>

namespace weft {

// Distinct types for ids. raw() gives the number that goes on the wire.
enum class InodeId : uint64_t {};
enum class DataId : uint64_t {};
enum class SessionId : uint64_t {};
enum class ShardId : uint32_t {};
enum class GroupId : uint32_t {};
enum class TargetId : uint32_t {};

template <class Id>
constexpr auto raw(Id id) {
  return std::to_underlying(id);
}

// An id that a shard mints is its home shard, the minting shard, and a counter of the minter's.
// So any shard can name a new inode for any other, and no number is used twice.
inline constexpr int id_counter_bits = 44;
inline constexpr int id_shard_bits = 10;
inline constexpr uint32_t max_shards = 1U << (id_shard_bits - 1);  // Keeps ids below 2^63.
inline constexpr InodeId root_inode{1};

constexpr uint64_t mint_id(ShardId home, ShardId minter, uint64_t counter) {
  return (((uint64_t{raw(home)} << id_shard_bits) | raw(minter)) << id_counter_bits) | counter;
}

constexpr ShardId home_of(InodeId inode) {
  return ShardId{static_cast<uint32_t>(raw(inode) >> (id_counter_bits + id_shard_bits))};
}

// A party to the protocol: its role, and its number in the config. A client draws its number.
enum class NodeId : uint64_t {};
enum class Role : uint8_t { coordinator = 1, meta = 2, storage = 3, client = 4, shard = 5 };

inline constexpr int node_number_bits = 56;

constexpr uint64_t number_of(NodeId node) {
  return raw(node) & ((uint64_t{1} << node_number_bits) - 1);
}
constexpr Role role_of(NodeId node) { return static_cast<Role>(raw(node) >> node_number_bits); }
constexpr NodeId node_id(Role role, uint64_t number) {
  return NodeId{(uint64_t{raw(role)} << node_number_bits) | number_of(NodeId{number})};
}

inline constexpr NodeId coordinator_node = node_id(Role::coordinator, 0);

// A shard's primary answers to this as well. To callers, a fail-over is then a restart elsewhere.
constexpr NodeId shard_node(ShardId shard) { return node_id(Role::shard, raw(shard)); }

// Each reactor of a storage server is a node. The first has the server's own id.
inline constexpr int server_number_bits = 32;

constexpr uint32_t reactor_of(NodeId node) {
  return role_of(node) == Role::storage ? number_of(node) >> server_number_bits : 0;
}
constexpr NodeId reactor_node(NodeId server, uint64_t reactor) {
  return NodeId{raw(server) | (reactor << server_number_bits)};
}

constexpr const char* name_of(Role role) {
  switch (role) {
    case Role::coordinator:
      return "coordinator";
    case Role::meta:
      return "meta";
    case Role::storage:
      return "storage";
    case Role::client:
      return "client";
    case Role::shard:
      return "shard";
  }
  return "node";
}

// Such as "storage 2", or "storage 2 reactor 1".
inline std::string name_of(NodeId node) {
  const std::string role = std::string(name_of(role_of(node))) + " ";
  if (reactor_of(node) == 0) return role + std::to_string(number_of(node));
  return role + std::to_string(static_cast<uint32_t>(number_of(node))) + " reactor " +
         std::to_string(reactor_of(node));
}

}  // namespace weft
