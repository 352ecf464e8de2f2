#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "common/runtime/clock.h"
#include "common/runtime/result.h"
#include "common/runtime/units.h"

// What an S3 store holds, and its limits.
namespace weft::s3 {

inline constexpr size_t max_key_size = 1024;
inline constexpr uint32_t max_parts = 10'000;
inline constexpr uint64_t min_part_size = 5 * mib;  // Of every part but the last.
inline constexpr uint64_t max_part_size = 5 * gib;  // And of a put.

// A bucket, and a key or a prefix in it. Keys are bytes as they are: nothing is percent-encoded.
struct Location {
  std::string bucket;
  std::string key;

  [[nodiscard]] std::string url() const { return "s3://" + bucket + "/" + key; }
  bool operator==(const Location&) const = default;
};

// "s3://bucket" or "s3://bucket/key". The key is all that follows that slash, unchanged.
Result<Location> parse_location(std::string_view url);

// The least size, from `wanted` up, at which an object fits in max_parts. It is a multiple of
// `step`. EFBIG if no size will do.
Result<uint64_t> part_size_for(uint64_t object_size, uint64_t wanted, uint64_t step = mib);

// Names are in lower case, without "x-amz-meta-". Names and values are printable ASCII.
using Metadata = std::map<std::string, std::string>;

struct Object {
  std::string key;
  uint64_t size = 0;
  std::string etag;  // Without quotes, here and everywhere.
  WallTime modified;

  // Listings have none of these.
  Metadata metadata;
  bool cold = false;     // It can be read only for a while after a restore.
  bool expires = false;  // A lifecycle rule is going to delete it.
};

// One page of a listing, in the store's order.
struct Page {
  std::vector<Object> objects;
  std::vector<std::string> prefixes;  // Only with a delimiter.
  std::string next;                   // Empty on the last page. Any page may hold nothing.
};

// The pieces of one run of bytes, in the caller's memory.
using Source = std::span<const std::span<const std::byte>>;
using Destination = std::span<const std::span<std::byte>>;

}  // namespace weft::s3
