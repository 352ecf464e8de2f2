#include "server/object/request.h"

#include <openssl/evp.h>
#include <openssl/hmac.h>

#include <array>
#include <memory>

#include <fmt/chrono.h>
#include <fmt/format.h>

#include "common/runtime/printable.h"
#include "server/object/text.h"

namespace weft::s3 {
namespace {

using Digest = std::vector<uint8_t>;

constexpr size_t max_bucket_size = 255;  // AWS allowed that once, and other stores still do.
constexpr size_t max_label_size = 63;

std::span<const std::byte> bytes_in(std::string_view text) {
  return std::as_bytes(std::span(text));
}

std::string hex(const Digest& digest) { return fmt::format("{:02x}", fmt::join(digest, "")); }

std::string base64(const Digest& digest) {
  std::string text(2 * digest.size() + 4, '\0');
  text.resize(
      EVP_EncodeBlock(reinterpret_cast<uint8_t*>(text.data()), digest.data(), digest.size()));
  return text;
}

Result<Digest> digest_of(const EVP_MD* kind, Source bytes) {
  const std::unique_ptr<EVP_MD_CTX, decltype(&EVP_MD_CTX_free)> context(EVP_MD_CTX_new(),
                                                                        EVP_MD_CTX_free);
  Digest digest(EVP_MD_get_size(kind));
  bool ok = context && EVP_DigestInit_ex(context.get(), kind, nullptr) == 1;
  for (const auto piece : bytes) {
    ok = ok && EVP_DigestUpdate(context.get(), piece.data(), piece.size()) == 1;
  }
  if (ok && EVP_DigestFinal_ex(context.get(), digest.data(), nullptr) == 1) return digest;
  return fail(EIO, "libcrypto cannot compute {}", EVP_MD_get0_name(kind));
}

Result<Digest> hmac(const Digest& key, std::string_view text) {
  Digest digest(EVP_MD_get_size(EVP_sha256()));
  if (HMAC(EVP_sha256(), key.data(), key.size(), reinterpret_cast<const uint8_t*>(text.data()),
           text.size(), digest.data(), nullptr) == nullptr) {
    return fail(EIO, "libcrypto cannot compute an HMAC");
  }
  return digest;
}

std::string percent_encoded(std::string_view text, std::string_view kept) {
  std::string encoded;
  for (const char& c : text) {
    if (is_made_of({&c, 1}, kept)) {
      encoded += c;
    } else {
      encoded += fmt::format("%{:02X}", static_cast<uint8_t>(c));
    }
  }
  return encoded;
}

struct Address {
  std::string scheme;
  std::string host;
  std::string path;
  std::string query;
};

// A dot would take the name out of what AWS's wildcard certificate covers.
bool is_host_label(std::string_view bucket) {
  return bucket.size() <= max_label_size && is_made_of(bucket, "-") && bucket == lower_case(bucket);
}

std::string_view domain_of(std::string_view region) {
  constexpr auto partitions = std::to_array<std::pair<std::string_view, std::string_view>>({
      {"cn-", "amazonaws.com.cn"},
      {"eusc-", "amazonaws.eu"},
      {"eu-isoe-", "cloud.adc-e.uk"},
      {"us-iso-", "c2s.ic.gov"},
      {"us-isob-", "sc2s.sgov.gov"},
      {"us-isof-", "csp.hci.ic.gov"},
  });
  for (const auto& [start, domain] : partitions) {
    if (region.starts_with(start)) return domain;
  }
  return "amazonaws.com";
}

Address address_of(const Request& request, const Profile& profile, const std::string& region) {
  Address address;
  if (profile.endpoint.empty()) {
    address.scheme = "https";
    address.host = fmt::format("s3.{}.{}", region, domain_of(region));
  } else {
    const size_t colon = profile.endpoint.find("://");
    address.scheme = profile.endpoint.substr(0, colon);
    address.host = profile.endpoint.substr(colon + 3);
  }

  const auto& [bucket, key] = request.location;
  const bool wants_host = profile.addressing == Addressing::automatic
                              ? profile.endpoint.empty()
                              : profile.addressing == Addressing::virtual_host;
  if (wants_host && is_host_label(bucket)) {
    address.host = bucket + "." + address.host;
  } else {
    address.path = "/" + bucket;
  }
  if (!key.empty() || address.path.empty()) address.path += "/" + percent_encoded(key, "-._~/");

  for (const auto& [name, value] : request.query) {
    if (!address.query.empty()) address.query += '&';
    address.query += name + "=" + percent_encoded(value, "-._~");
  }
  return address;
}

std::string with_single_spaces(std::string_view value) {
  std::string result;
  for (const char c : trimmed(value)) {
    if (c != ' ' || !result.ends_with(' ')) result += c;
  }
  return result;
}

Result<std::string> authorization(const SignedRequest& request, const Address& address,
                                  const Credentials& credentials, const std::string& region) {
  std::string names;
  std::string lines;
  for (const auto& [name, value] : request.headers) {
    names += (names.empty() ? "" : ";") + name;
    lines += name + ":" + with_single_spaces(value) + "\n";
  }
  const std::string canonical =
      fmt::format("{}\n{}\n{}\n{}\n{}\n{}", request.method, address.path, address.query, lines,
                  names, request.headers.at("x-amz-content-sha256"));
  WEFT_ASSIGN(const Digest digest, digest_of(EVP_sha256(), std::array{bytes_in(canonical)}));

  const std::string& time = request.headers.at("x-amz-date");
  const std::string day = time.substr(0, time.find('T'));
  const std::string scope = fmt::format("{}/{}/s3/aws4_request", day, region);
  const std::string text = fmt::format("AWS4-HMAC-SHA256\n{}\n{}\n{}", time, scope, hex(digest));
  const std::string seed = "AWS4" + credentials.secret;
  Digest signature(seed.begin(), seed.end());
  for (const auto step : std::array<std::string_view, 5>{day, region, "s3", "aws4_request", text}) {
    WEFT_ASSIGN(signature, hmac(signature, step));
  }
  return fmt::format("AWS4-HMAC-SHA256 Credential={}/{},SignedHeaders={},Signature={}",
                     credentials.key_id, scope, names, hex(signature));
}

}  // namespace

Status check_bucket(std::string_view bucket) {
  // They need sessions of their own, and list their keys in no order.
  if (bucket.ends_with("--x-s3")) {
    return fail(EINVAL, "Weft cannot use a directory bucket; use a general purpose one");
  }
  if (!bucket.empty() && bucket.size() <= max_bucket_size && is_made_of(bucket, "-._") &&
      is_made_of(bucket.substr(0, 1), "")) {
    return {};
  }
  // What is refused is not shown, since people do write s3://key:secret@bucket.
  return fail(EINVAL,
              "a bucket's name starts with a letter or a digit, and has only those, \"-\", \".\" "
              "and \"_\"");
}

Result<Location> parse_location(std::string_view url) {
  constexpr std::string_view scheme = "s3://";
  if (lower_case(url.substr(0, scheme.size())) != scheme) {
    return fail(EINVAL, "a place in a bucket is written s3://BUCKET/PREFIX");
  }
  url.remove_prefix(scheme.size());
  const size_t slash = url.find('/');
  Location location{.bucket = std::string(url.substr(0, slash))};
  WEFT_TRY(check_bucket(location.bucket));
  if (slash != std::string_view::npos) location.key = url.substr(slash + 1);
  if (location.key.size() > max_key_size) {
    return fail(EINVAL, "a key has at most {} bytes, not {}", max_key_size, location.key.size());
  }
  return location;
}

Result<uint64_t> part_size_for(uint64_t object_size, uint64_t wanted, uint64_t step) {
  WEFT_ASSERT(step > 0);
  const uint64_t needed = (object_size / max_parts) + (object_size % max_parts != 0 ? 1 : 0);
  const uint64_t least = std::max({needed, wanted, min_part_size});
  if (least > round_down(max_part_size, step)) {
    return fail(EFBIG, "{} bytes cannot go in S3's {} parts of at most {} GiB", object_size,
                max_parts, max_part_size / gib);
  }
  return round_up(least, step);
}

uint64_t size_of(Source bytes) {
  uint64_t size = 0;
  for (const auto piece : bytes) size += piece.size();
  return size;
}

// Every store checks a signed SHA-256, and processors compute it faster than MD5. The CRC headers
// would cost less still, but a store that does not know them ignores them without a word.
Status add_digest(Request& request, const Credentials& credentials) {
  WEFT_ASSIGN(const Digest sha256, digest_of(EVP_sha256(), request.body));
  request.headers["x-amz-content-sha256"] = hex(sha256);
  if (credentials.key_id.empty() && !request.body.empty()) return add_md5(request);
  return {};
}

Status add_md5(Request& request) {
  if (request.headers.contains("content-md5")) return {};
  WEFT_ASSIGN(const Digest md5, digest_of(EVP_md5(), request.body));
  request.headers["content-md5"] = base64(md5);
  return {};
}

Result<SignedRequest> sign(const Request& request, const Profile& profile,
                           const std::string& region, WallTime now) {
  const Address address = address_of(request, profile, region);
  SignedRequest result{
      .method = request.method,
      .url = fmt::format("{}://{}{}{}{}", address.scheme, address.host, address.path,
                         address.query.empty() ? "" : "?", address.query),
      .headers = request.headers,
      .body = request.body};
  for (const auto& [name, value] : request.headers) {
    if (name.empty() || !is_made_of(name, "-_.") || name != lower_case(name) ||
        !fits_in_header(value)) {
      return fail(EINVAL, "\"{}: {}\" cannot be a header", printable(name), printable(value));
    }
  }
  result.headers["host"] = address.host;

  const Credentials& credentials = profile.credentials;
  if (credentials.key_id.empty()) return result;
  result.headers["x-amz-date"] =
      fmt::format("{:%Y%m%dT%H%M%SZ}", fmt::gmtime(std::chrono::system_clock::to_time_t(now)));
  if (!credentials.token.empty()) result.headers["x-amz-security-token"] = credentials.token;
  WEFT_ASSIGN(result.headers["authorization"], authorization(result, address, credentials, region));
  return result;
}

}  // namespace weft::s3
