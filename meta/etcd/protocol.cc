#include "meta/etcd/protocol.h"

#include <algorithm>
#include <charconv>

#include <nlohmann/json.hpp>

namespace weft::etcd {
namespace {

using Json = nlohmann::json;

constexpr uint64_t head_format = 1;
constexpr size_t max_quoted_size = 200;
constexpr std::string_view base64_digits =
    "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";

std::string to_base64(std::string_view bytes) {
  std::string text;
  uint32_t bits = 0;
  int count = 0;
  for (const unsigned char byte : bytes) {
    bits = (bits << 8) | byte;
    for (count += 8; count >= 6; count -= 6) text += base64_digits[(bits >> (count - 6)) & 63];
  }
  if (count > 0) text += base64_digits[(bits << (6 - count)) & 63];
  return text.append((4 - (text.size() % 4)) % 4, '=');
}

Result<std::string> from_base64(std::string_view text) {
  std::string bytes;
  uint32_t bits = 0;
  int count = 0;
  for (const char letter : text.substr(0, text.find_last_not_of('=') + 1)) {
    const size_t digit = base64_digits.find(letter);
    if (digit == std::string_view::npos) return fail(EBADMSG, "a value is not in base64");
    bits = (bits << 6) | digit;
    count += 6;
    if (count < 8) continue;
    count -= 8;
    bytes += static_cast<char>(bits >> count);
  }
  return bytes;
}

// These give null for whatever is absent, as the gateway leaves out zeros and empty lists.
const Json& field(const Json& object, const char* name) {
  static const Json null;
  const auto found = object.find(name);
  return found == object.end() ? null : *found;
}

const Json& first_of(const Json& list) {
  return list.is_array() && !list.empty() ? list.front() : field(Json(), "");
}

std::string_view text_of(const Json& value) {
  return value.is_string() ? value.get_ref<const std::string&>() : std::string_view();
}

// Integers of 64 bits travel as text.
template <class Integer>
Status read(const Json& object, const char* name, Integer& into) {
  const Json& value = field(object, name);
  if (value.is_null()) return {};
  const std::string_view text = text_of(value);
  const auto [end, error] = std::from_chars(text.begin(), text.end(), into);
  if (error == std::errc() && end == text.end()) return {};
  return fail(EBADMSG, "its {} is not a number", name);
}

// Whatever answers at an endpoint may say anything, and this goes into logs.
std::string quoted(std::string_view text) {
  std::string line(text.substr(0, std::min(text.find('\n'), max_quoted_size)));
  std::ranges::replace_if(line, [](unsigned char c) { return c < ' ' || c > '~'; }, '?');
  return line;
}

Result<Reply::Entry> read_entry(const Json& pair) {
  Reply::Entry entry;
  WEFT_ASSIGN(entry.value, from_base64(text_of(field(pair, "value"))));
  WEFT_TRY(read(pair, "mod_revision", entry.revision));
  WEFT_TRY(read(pair, "lease", entry.lease));
  return entry;
}

std::string key_body(std::string_view key) {
  return fmt::format(R"({{"key":"{}"}})", to_base64(key));
}

std::string lease_body(int64_t lease) { return fmt::format(R"({{"ID":"{}"}})", lease); }

}  // namespace

Request get(std::string_view key) { return {.path = "/v3/kv/range", .body = key_body(key)}; }

Request grant(std::chrono::seconds ttl) {
  return {
      .path = "/v3/lease/grant", .body = fmt::format(R"({{"TTL":"{}"}})", ttl / 1s), .slow = true};
}

Request renew(int64_t lease) { return {.path = "/v3/lease/keepalive", .body = lease_body(lease)}; }

// Not slow, since whoever revokes a lease is about to exit, and the lease ends by itself.
Request revoke(int64_t lease) { return {.path = "/v3/lease/revoke", .body = lease_body(lease)}; }

Request compact(int64_t revision) {
  return {.path = "/v3/kv/compaction",
          .body = fmt::format(R"({{"revision":"{}"}})", revision),
          .slow = true};
}

Request member_status() { return {.path = "/v3/maintenance/status", .body = "{}"}; }

Transaction::Transaction(std::string_view key, int64_t revision) { and_if(key, revision); }

Transaction& Transaction::and_if(std::string_view key, int64_t revision) {
  conditions_ +=
      fmt::format(R"({}{{"key":"{}","target":"MOD","result":"EQUAL","mod_revision":"{}"}})",
                  conditions_.empty() ? "" : ",", to_base64(key), revision);
  return *this;
}

Transaction& Transaction::get(std::string_view key) {
  WEFT_ASSERT(steps_.empty());
  return add(fmt::format(R"("request_range":{})", key_body(key)));
}

Transaction& Transaction::put(std::string_view key, std::string_view value, int64_t lease) {
  return add(fmt::format(R"("request_put":{{"key":"{}","value":"{}","lease":"{}"}})",
                         to_base64(key), to_base64(value), lease));
}

Transaction& Transaction::erase_below(std::string_view folder) {
  static_assert('/' + 1 == '0');
  return add(fmt::format(R"("request_delete_range":{{"key":"{}","range_end":"{}"}})",
                         to_base64(std::string(folder) + '/'),
                         to_base64(std::string(folder) + '0')));
}

Transaction& Transaction::add(std::string_view step) {
  steps_ += fmt::format("{}{{{}}}", steps_.empty() ? "" : ",", step);
  return *this;
}

Request Transaction::request() const {
  return {.path = "/v3/kv/txn",
          .body = fmt::format(R"({{"compare":[{}],"success":[{}]}})", conditions_, steps_),
          .slow = true};
}

Result<Reply> parse_reply(int status, std::string_view body) {
  const Json whole = Json::parse(body, nullptr, /*allow_exceptions=*/false);
  // A renewal is a stream, which wraps its reply or its error.
  if (const Json& error = field(whole, "error"); !error.is_null()) {
    return fail(EREMOTEIO, "{}",
                quoted(text_of(error.is_object() ? field(error, "message") : error)));
  }
  // From etcd 3.6, any other refusal is a bare gRPC status.
  if (const Json& message = field(whole, "message");
      status != 200 && message.is_string() && field(whole, "code").is_number()) {
    return fail(EREMOTEIO, "{}", quoted(text_of(message)));
  }
  const Json& root = whole.contains("result") ? field(whole, "result") : whole;
  const Json& header = field(root, "header");
  if (status != 200 || !header.is_object()) {
    return fail(EBADMSG, R"(it does not answer as etcd 3.4 or later does, but with HTTP {} "{}")",
                status, quoted(body));
  }

  Reply reply;
  WEFT_TRY(read(header, "cluster_id", reply.cluster));
  WEFT_TRY(read(header, "member_id", reply.member));
  WEFT_TRY(read(header, "raft_term", reply.term));
  WEFT_TRY(read(header, "revision", reply.revision));
  WEFT_TRY(read(root, "ID", reply.lease));
  WEFT_TRY(read(root, "TTL", reply.ttl_s));
  WEFT_TRY(read(root, "leader", reply.leader));
  reply.succeeded = field(root, "succeeded") == true;

  const Json& step = first_of(field(root, "responses"));
  const Json& range = step.is_null() ? root : field(step, "response_range");
  if (const Json& pair = first_of(field(range, "kvs")); !pair.is_null()) {
    WEFT_ASSIGN(reply.entry, read_entry(pair));
  }
  return reply;
}

Result<MapHead> MapHead::parse(std::string_view text) {
  const Json object = Json::parse(text, nullptr, /*allow_exceptions=*/false);
  uint64_t format = 0;
  WEFT_TRY(read(object, "format", format));
  if (format > head_format) return fail(EPROTONOSUPPORT, "a newer weft wrote it; upgrade weft");
  MapHead head;
  WEFT_TRY(read(object, "slot", head.slot));
  WEFT_TRY(read(object, "size", head.size));
  WEFT_TRY(read(object, "patches", head.patches));
  WEFT_TRY(read(object, "history_bytes", head.history_bytes));
  if (format == 0 || head.slot > 1) return fail(EBADMSG, "weft did not write it");
  return head;
}

std::string MapHead::text() const {
  return fmt::format(
      R"({{"format":"{}","slot":"{}","size":"{}","patches":"{}","history_bytes":"{}"}})",
      head_format, slot, size, patches, history_bytes);
}

}  // namespace weft::etcd
