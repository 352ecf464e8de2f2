#pragma once

#include <cstdint>

// NOLINTBEGIN(bugprone-macro-parentheses): they are attributes.
#if defined(__CUDACC__) || defined(__CUDA__)
#define WEFT_DEVICE_CODE __attribute__((device))
#define WEFT_DEVICE_DATA __attribute__((constant))
#else
#define WEFT_DEVICE_CODE
#define WEFT_DEVICE_DATA
#endif
// NOLINTEND(bugprone-macro-parentheses)

// XXH3-64 with no seed, as its specification gives it, for a GPU or a little-endian host. It reads
// only the input's own bytes, and never loads a word that is not aligned, at which a GPU faults.
namespace weft::gpu::xxh3 {

constexpr uint64_t prime32_1 = 0x9E3779B1;
constexpr uint64_t prime32_2 = 0x85EBCA77;
constexpr uint64_t prime32_3 = 0xC2B2AE3D;
constexpr uint64_t prime64_1 = 0x9E3779B185EBCA87;
constexpr uint64_t prime64_2 = 0xC2B2AE3D27D4EB4F;
constexpr uint64_t prime64_3 = 0x165667B19E3779F9;
constexpr uint64_t prime64_4 = 0x85EBCA77C2B2AE63;
constexpr uint64_t prime64_5 = 0x27D4EB2F165667C5;
constexpr uint64_t prime_mx1 = 0x165667919E3779F9;
constexpr uint64_t prime_mx2 = 0x9FB21C651E98DF25;

constexpr uint32_t secret_size = 192;
constexpr uint32_t lanes = 8;
constexpr uint32_t stripe_size = 64;
constexpr uint32_t stripes_per_round = 16;

WEFT_DEVICE_DATA const uint64_t secret_words[secret_size / 8] = {
    0xBE4BA423396CFEB8, 0x1CAD21F72C81017C, 0xDB979083E96DD4DE, 0x1F67B3B7A4A44072,
    0x78E5C0CC4EE679CB, 0x2172FFCC7DD05A82, 0x8E2443F7744608B8, 0x4C263A81E69035E0,
    0xCB00C391BB52283C, 0xA32E531B8B65D088, 0x4EF90DA297486471, 0xD8ACDEA946EF1938,
    0x3F349CE33F76FAA8, 0x1D4F0BC7C7BBDCF9, 0x3159B4CD4BE0518A, 0x647378D9C97E9FC8,
    0xC3EBD33483ACC5EA, 0xEB6313FAFFA081C5, 0x49DAF0B751DD0D17, 0x9E68D429265516D3,
    0xFCA1477D58BE162B, 0xCE31D07AD1B8F88F, 0x280416958F3ACB45, 0x7E404BBBCAFBD7AF};

WEFT_DEVICE_CODE inline uint64_t secret(uint32_t offset) {
  const uint32_t shift = 8 * (offset % 8);
  const uint64_t low = secret_words[offset / 8];
  return shift == 0 ? low : (low >> shift) | (secret_words[(offset / 8) + 1] << (64 - shift));
}

WEFT_DEVICE_CODE inline uint64_t load(const uint8_t* bytes, uint32_t size = 8) {
  uint64_t value = 0;
  for (uint32_t i = 0; i < size; ++i) value |= uint64_t{bytes[i]} << (8 * i);
  return value;
}

WEFT_DEVICE_CODE inline uint64_t load_aligned(const uint8_t* bytes) {
  uint64_t value = 0;
  __builtin_memcpy(&value, __builtin_assume_aligned(bytes, 8), 8);
  return value;
}

WEFT_DEVICE_CODE inline uint64_t rotate(uint64_t value, uint32_t bits) {
  return (value << bits) | (value >> (64 - bits));
}

WEFT_DEVICE_CODE inline uint64_t swap_bytes(uint64_t value) {
  uint64_t swapped = 0;
  for (uint32_t i = 0; i < 8; ++i) swapped = (swapped << 8) | ((value >> (8 * i)) & 0xFF);
  return swapped;
}

WEFT_DEVICE_CODE inline uint64_t multiply_and_fold(uint64_t a, uint64_t b) {
  const __uint128_t product = static_cast<__uint128_t>(a) * b;
  return static_cast<uint64_t>(product) ^ static_cast<uint64_t>(product >> 64);
}

WEFT_DEVICE_CODE inline uint64_t avalanche(uint64_t x) {
  x = (x ^ (x >> 37)) * prime_mx1;
  return x ^ (x >> 32);
}

WEFT_DEVICE_CODE inline uint64_t avalanche_xxh64(uint64_t x) {
  x = (x ^ (x >> 33)) * prime64_2;
  x = (x ^ (x >> 29)) * prime64_3;
  return x ^ (x >> 32);
}

WEFT_DEVICE_CODE inline uint64_t hash_up_to_16(const uint8_t* bytes, uint32_t size) {
  if (size == 0) return avalanche_xxh64(secret(56) ^ secret(64));
  if (size < 4) {
    const uint32_t combined = bytes[size - 1] | (size << 8) | (uint32_t{bytes[0]} << 16) |
                              (uint32_t{bytes[size / 2]} << 24);
    return avalanche_xxh64(static_cast<uint32_t>(secret(0) ^ secret(4)) ^ combined);
  }
  if (size <= 8) {
    uint64_t x = secret(8) ^ secret(16) ^ (load(bytes + size - 4, 4) | (load(bytes, 4) << 32));
    x = (x ^ rotate(x, 49) ^ rotate(x, 24)) * prime_mx2;
    x = (x ^ ((x >> 35) + size)) * prime_mx2;
    return x ^ (x >> 28);
  }
  const uint64_t low = secret(24) ^ secret(32) ^ load(bytes);
  const uint64_t high = secret(40) ^ secret(48) ^ load(bytes + size - 8);
  return avalanche(size + swap_bytes(low) + high + multiply_and_fold(low, high));
}

WEFT_DEVICE_CODE inline uint64_t mix(const uint8_t* bytes, uint32_t secret_offset) {
  return multiply_and_fold(load(bytes) ^ secret(secret_offset),
                           load(bytes + 8) ^ secret(secret_offset + 8));
}

WEFT_DEVICE_CODE inline uint64_t hash_up_to_240(const uint8_t* bytes, uint32_t size) {
  uint64_t sum = size * prime64_1;
  if (size <= 128) {
    for (uint32_t at = 0; 2 * at < size; at += 16) {
      sum += mix(bytes + at, 2 * at) + mix(bytes + size - at - 16, (2 * at) + 16);
    }
    return avalanche(sum);
  }
  for (uint32_t at = 0; at < 128; at += 16) sum += mix(bytes + at, at);
  sum = avalanche(sum);
  for (uint32_t at = 128; at + 16 <= size; at += 16) sum += mix(bytes + at, at - 128 + 3);
  return avalanche(sum + mix(bytes + size - 16, 119));
}

WEFT_DEVICE_CODE inline void accumulate(uint64_t* sums, const uint8_t* stripe,
                                        uint32_t secret_offset) {
  const bool aligned = reinterpret_cast<uintptr_t>(stripe) % 8 == 0;
  for (uint32_t lane = 0; lane < lanes; ++lane, stripe += 8) {
    const uint64_t word = aligned ? load_aligned(stripe) : load(stripe);
    const uint64_t keyed = word ^ secret(secret_offset + (8 * lane));
    sums[lane ^ 1] += word;
    sums[lane] += (keyed & 0xFFFFFFFF) * (keyed >> 32);
  }
}

WEFT_DEVICE_CODE inline void scramble(uint64_t* sums) {
  for (uint32_t lane = 0; lane < lanes; ++lane) {
    const uint64_t key = secret(secret_size - stripe_size + (8 * lane));
    sums[lane] = (sums[lane] ^ (sums[lane] >> 47) ^ key) * prime32_1;
  }
}

WEFT_DEVICE_CODE inline uint64_t hash_large(const uint8_t* bytes, uint32_t size) {
  uint64_t sums[lanes] = {prime32_3, prime64_1, prime64_2, prime64_3,
                          prime64_4, prime32_2, prime64_5, prime32_1};
  // The last stripe, full or not, has a step of its own.
  for (uint32_t at = 0; at + stripe_size < size; at += stripe_size) {
    const uint32_t step = at / stripe_size % stripes_per_round;
    accumulate(sums, bytes + at, 8 * step);
    if (step == stripes_per_round - 1) scramble(sums);
  }
  accumulate(sums, bytes + size - stripe_size, secret_size - 71);

  uint64_t merged = size * prime64_1;
  for (uint32_t lane = 0; lane < lanes; lane += 2) {
    merged += multiply_and_fold(sums[lane] ^ secret(11 + (8 * lane)),
                                sums[lane + 1] ^ secret(19 + (8 * lane)));
  }
  return avalanche(merged);
}

WEFT_DEVICE_CODE inline uint64_t hash(const uint8_t* bytes, uint32_t size) {
  if (size <= 16) return hash_up_to_16(bytes, size);
  return size <= 240 ? hash_up_to_240(bytes, size) : hash_large(bytes, size);
}

}  // namespace weft::gpu::xxh3
