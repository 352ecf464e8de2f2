#include <array>
#include <cstring>
#include <optional>

#include "tests/fuzz/targets/targets.h"

namespace weft::fuzz {
namespace {

constexpr int max_depth = 8;
constexpr uint64_t max_field_number = 127;

enum class Type : uint8_t { varint = 0, fixed64 = 1, bytes = 2 };

struct Field {
  uint64_t number = 0;
  Type type = Type::varint;
  uint64_t value = 0;
  std::string bytes;
};

std::optional<uint64_t> take_varint(std::string_view& bytes) {
  uint64_t value = 0;
  for (int shift = 0; shift < 64 && !bytes.empty(); shift += 7) {
    const auto byte = static_cast<uint8_t>(bytes.front());
    bytes.remove_prefix(1);
    value |= uint64_t{byte & 0x7FU} << shift;
    if (byte < 0x80) return value;
  }
  return std::nullopt;
}

void add_varint(std::string& bytes, uint64_t value) {
  for (; value >= 0x80; value >>= 7) bytes += static_cast<char>(value | 0x80);
  bytes += static_cast<char>(value);
}

std::optional<std::vector<Field>> fields_of(std::string_view bytes) {
  std::vector<Field> fields;
  while (!bytes.empty()) {
    const uint64_t tag = take_varint(bytes).value_or(0);
    if (tag >> 3 == 0 || tag >> 3 > max_field_number || (tag & 7) > 2) return std::nullopt;
    Field field{.number = tag >> 3, .type = static_cast<Type>(tag & 7)};
    const auto value = field.type == Type::fixed64 ? sizeof(uint64_t) : take_varint(bytes);
    if (!value || (field.type != Type::varint && *value > bytes.size())) return std::nullopt;
    field.value = *value;
    if (field.type == Type::fixed64) std::memcpy(&field.value, bytes.data(), sizeof field.value);
    if (field.type == Type::bytes) field.bytes = bytes.substr(0, *value);
    if (field.type != Type::varint) bytes.remove_prefix(*value);
    fields.push_back(std::move(field));
  }
  return fields;
}

std::string message_of(const std::vector<Field>& fields) {
  std::string bytes;
  for (const Field& field : fields) {
    add_varint(bytes, (field.number << 3) | static_cast<uint64_t>(field.type));
    if (field.type == Type::fixed64) {
      bytes.append(reinterpret_cast<const char*>(&field.value), sizeof field.value);
    } else {
      add_varint(bytes, field.type == Type::varint ? field.value : field.bytes.size());
      bytes += field.bytes;
    }
  }
  return bytes;
}

// Near the old one, or near where limits and overflows lie.
uint64_t another_number(uint64_t old, SeededRandom& random) {
  const uint64_t power = uint64_t{1} << random.below(64);
  const std::array choices{old + 1,    old - 1,         old ^ power,          power,
                           power - 1,  random.below(8), uint64_t{0},          0 - power,
                           UINT64_MAX, old * 2,         uint64_t{UINT32_MAX}, random.next()};
  return choices[random.below(choices.size())];
}

std::string mutate_once(std::string bytes, SeededRandom& random, int depth) {
  auto fields = depth < max_depth ? fields_of(bytes) : std::nullopt;
  if (!fields) return mutate_bytes(std::move(bytes), random);
  if (fields->empty() || random.chance(depth == 0 ? 0.02 : 0.1)) {
    fields->push_back({.number = 1 + random.below(random.chance(0.8) ? 8 : 30),
                       .type = static_cast<Type>(random.below(3)),
                       .value = another_number(0, random)});
    return message_of(*fields);
  }
  // Half of the time the longer of two, since nested messages have the most fields.
  const auto pick = [&] {
    return fields->begin() + static_cast<int>(random.below(fields->size()));
  };
  auto field = pick();
  if (const auto other = pick(); random.chance(0.5) && other->bytes.size() > field->bytes.size()) {
    field = other;
  }
  if (random.chance(0.1)) {
    fields->erase(field);
  } else if (random.chance(0.1)) {
    fields->push_back(*field);
  } else if (field->type == Type::bytes) {
    field->bytes = mutate_once(std::move(field->bytes), random, depth + 1);
  } else {
    field->value = another_number(field->value, random);
  }
  return message_of(*fields);
}

}  // namespace

std::string mutate_bytes(std::string bytes, SeededRandom& random) {
  const size_t at = random.below(bytes.size() + 1);
  const size_t length = 1 + random.below(random.chance(0.8) ? 2 : 16);
  switch (random.below(4)) {
    case 0:
      return bytes.erase(at, length);
    case 1:
      return bytes.insert(at, bytes.substr(random.below(bytes.size() + 1), length));
    case 2:
      return bytes.replace(at, 1, 1, static_cast<char>(random.next()));
    default:
      return bytes.replace(at, 1, 1, static_cast<char>(random.below(4)));
  }
}

std::string mutate_message(std::string message, SeededRandom& random) {
  for (uint64_t left = 1 + random.below(4); left > 0; --left) {
    message = mutate_once(std::move(message), random, 0);
  }
  return message;
}

}  // namespace weft::fuzz
