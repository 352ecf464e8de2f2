#include "server/object/client.h"

#include <array>
#include <pugixml.hpp>
#include <sstream>

#include "common/runtime/printable.h"
#include "server/object/session.h"

namespace weft::s3 {
namespace {

// Each write carries a random mark in its metadata. If the answer is lost, the next attempt is
// refused, and only the mark can tell whether what is in its way is its own work.
constexpr const char* mark_name = "weft-upload";

std::string new_mark() {
  SystemClock clock;
  return fmt::format("{:016x}{:016x}", clock.random(), clock.random());
}

// Runs the steps of a call, and names their object in any error.
template <class Steps>
auto about(const Location& location, Steps steps) -> decltype(steps()) {
  WEFT_TRY(check_bucket(location.bucket));
  auto result = steps();
  if (result) return result;
  return fail(result.error().code, "{}: {}", printable(location.url()), result.error().message());
}

// Without a key, the request would act on the bucket.
Result<Request> request_for(const char* method, const Location& object) {
  if (object.key.empty() || object.key.size() > max_key_size) {
    return fail(EINVAL, "a key has from 1 to {} bytes, not {}", max_key_size, object.key.size());
  }
  if (!is_utf8(object.key)) return fail(EINVAL, "a key must be UTF-8");
  return Request{.method = method, .location = object};
}

Result<Request> request_for(const char* method, const Upload& upload) {
  if (upload.id.empty()) return fail(EINVAL, "the upload has no id");
  WEFT_ASSIGN(Request request, request_for(method, upload.location));
  request.query["uploadId"] = upload.id;
  return request;
}

void add_metadata(Request& request, const Metadata& metadata, const std::string& mark) {
  for (const auto& [name, value] : metadata) request.headers["x-amz-meta-" + name] = value;
  request.headers[fmt::format("x-amz-meta-{}", mark_name)] = mark;
}

void add_condition(Request& request, const Condition& condition) {
  if (condition.must_be_absent) request.headers["if-none-match"] = "*";
  if (!condition.etag.empty()) request.headers["if-match"] = fmt::format("\"{}\"", condition.etag);
}

Status add_body(Request& request, Source bytes) {
  if (size_of(bytes) > max_part_size) {
    return fail(EFBIG, "one request carries at most {} GiB", max_part_size / gib);
  }
  request.body = bytes;
  return {};
}

Result<std::string> list_of_parts(std::span<const Part> parts) {
  if (parts.empty()) return fail(EINVAL, "an upload needs a part");
  pugi::xml_document document;
  pugi::xml_node root = document.append_child("CompleteMultipartUpload");
  root.append_attribute("xmlns") = "http://s3.amazonaws.com/doc/2006-03-01/";
  uint32_t previous = 0;
  for (const Part& part : parts) {
    if (part.number <= previous || part.number > max_parts) {
      return fail(EINVAL, "parts must be in order, from 1 to {}", max_parts);
    }
    previous = part.number;
    pugi::xml_node node = root.append_child("Part");
    node.append_child("PartNumber").text() = part.number;
    node.append_child("ETag").text() = fmt::format("\"{}\"", part.etag).c_str();
  }
  std::ostringstream text;
  document.save(text, "", pugi::format_raw);
  return std::move(text).str();
}

Result<Object> look_at(Session& session, const Location& location) {
  WEFT_ASSIGN(Request request, request_for("HEAD", location));
  WEFT_ASSIGN(const Reply reply, session.call(std::move(request)));
  WEFT_ASSIGN(Object object, parse_head(reply));
  object.key = location.key;
  return object;
}

bool has_mark(const Result<Object>& object, const std::string& mark) {
  return object && object->metadata.contains(mark_name) && object->metadata.at(mark_name) == mark;
}

// `found` is the object, or ENOENT.
Status check_condition(const Condition& condition, const Result<Object>& found) {
  if (condition.must_be_absent && found) return fail(EEXIST, "another object is there already");
  if (condition.etag.empty() || (found && found->etag == condition.etag)) return {};
  return fail(ESTALE, "the object {}", found ? "has changed" : "has been deleted");
}

// What a failed write comes to: the etag, if an earlier attempt had succeeded after all.
Result<std::string> settle(Session& session, const Location& location, const std::string& mark,
                           const Condition& condition, const Error& error) {
  if (error.code != ESTALE && error.code != ENOENT) return fail(error);
  const Result<Object> found = look_at(session, location);
  if (has_mark(found, mark)) return found->etag;
  if (!found && !found.failed_with(ENOENT)) return fail(found.error());
  WEFT_TRY(check_condition(condition, found));
  if (error.code == ESTALE && condition.must_be_absent) {
    return fail(EEXIST, "another object was there a moment ago");
  }
  return fail(error);
}

Status take_away(Session& session, Result<Request> request) {
  WEFT_TRY(request);
  const Result<Reply> reply = session.call(*std::move(request));
  if (reply || reply.failed_with(ENOENT)) return {};
  return fail(reply.error());
}

}  // namespace

Result<std::unique_ptr<Client>> Client::create(const Options& options) {
  WEFT_ASSIGN(Profile profile, load_profile(options.overrides, Environment::of_process()));
  WEFT_ASSIGN(auto connection, Connection::create(profile.ca_bundle));
  return std::unique_ptr<Client>(
      new Client(std::make_unique<Session>(options, std::move(profile), std::move(connection))));
}

Client::Client(std::unique_ptr<Session> session) : session_(std::move(session)) {}
Client::~Client() = default;

void Client::cancel() { session_->cancel(); }
uint64_t Client::retries() const { return session_->retries(); }

Result<Object> Client::head(const Location& object) {
  Result<Object> found = about(object, [&] { return look_at(*session_, object); });
  if (found) found->metadata.erase(mark_name);
  return found;
}

Status Client::get(const Location& object, const std::string& etag, uint64_t offset,
                   Destination into) {
  return about(object, [&] -> Status {
    WEFT_ASSIGN(Request request, request_for("GET", object));
    if (offset > INT64_MAX) return fail(ERANGE, "no object has {} bytes", offset);
    Download download(etag, offset, into);
    if (download.missing() == 0) {  // HTTP has no empty range.
      const Result<Object> found = look_at(*session_, object);
      if (!found && (etag.empty() || !found.failed_with(ENOENT))) return fail(found.error());
      return check_condition(Condition::matches(etag), found);
    }
    const Result<Reply> reply = session_->call(std::move(request), &download);
    if (reply) return {};
    if (reply.failed_with(ENOENT) && !etag.empty())
      return fail(ESTALE, "the object has been deleted");
    // A store may check the range before the ETag.
    if (reply.failed_with(ERANGE) && !etag.empty()) {
      const Result<Object> found = look_at(*session_, object);
      if (found) WEFT_TRY(check_condition(Condition::matches(etag), found));
    }
    return fail(reply.error());
  });
}

Result<std::string> Client::put(const Location& object, Source bytes, const Condition& condition,
                                const Metadata& metadata) {
  return about(object, [&] -> Result<std::string> {
    const std::string mark = new_mark();
    WEFT_ASSIGN(Request request, request_for("PUT", object));
    WEFT_TRY(add_body(request, bytes));
    add_metadata(request, metadata, mark);
    add_condition(request, condition);
    const Result<Reply> reply = session_->call(std::move(request));
    if (!reply) return settle(*session_, object, mark, condition, reply.error());
    return parse_etag(reply->header("etag"));
  });
}

Result<Upload> Client::create_upload(const Location& object, const Metadata& metadata) {
  return about(object, [&] -> Result<Upload> {
    Upload upload{.location = object, .mark = new_mark()};
    WEFT_ASSIGN(Request request, request_for("POST", object));
    request.query["uploads"] = "";
    add_metadata(request, metadata, upload.mark);
    WEFT_ASSIGN(const Reply reply, session_->call(std::move(request)));
    WEFT_ASSIGN(upload.id, parse_upload_id(reply.body));
    return upload;
  });
}

Result<Part> Client::upload_part(const Upload& upload, uint32_t number, Source bytes) {
  return about(upload.location, [&] -> Result<Part> {
    if (number == 0 || number > max_parts) {
      return fail(EINVAL, "parts are numbered from 1 to {}, not {}", max_parts, number);
    }
    WEFT_ASSIGN(Request request, request_for("PUT", upload));
    WEFT_TRY(add_body(request, bytes));
    request.query["partNumber"] = std::to_string(number);
    WEFT_ASSIGN(const Reply reply, session_->call(std::move(request)));
    WEFT_ASSIGN(std::string etag, parse_etag(reply.header("etag")));
    return Part{.number = number, .etag = std::move(etag)};
  });
}

Result<std::string> Client::complete(const Upload& upload, std::span<const Part> parts,
                                     const Condition& condition) {
  return about(upload.location, [&] -> Result<std::string> {
    WEFT_ASSIGN(Request request, request_for("POST", upload));
    WEFT_ASSIGN(const std::string list, list_of_parts(parts));
    const std::array body{std::as_bytes(std::span(list))};
    request.body = body;
    add_condition(request, condition);

    // Not every store that heeds a condition on a put heeds it here.
    if (condition.must_be_absent || !condition.etag.empty()) {
      const Result<Object> found = look_at(*session_, upload.location);
      if (has_mark(found, upload.mark)) return found->etag;
      if (!found && !found.failed_with(ENOENT)) return fail(found.error());
      WEFT_TRY(check_condition(condition, found));
    }
    const Result<Reply> reply = session_->call(std::move(request));
    if (!reply) return settle(*session_, upload.location, upload.mark, condition, reply.error());
    return parse_completed_etag(reply->body);
  });
}

Status Client::abort(const Upload& upload) {
  return about(upload.location,
               [&] { return take_away(*session_, request_for("DELETE", upload)); });
}

Status Client::remove(const Location& object) {
  return about(object, [&] { return take_away(*session_, request_for("DELETE", object)); });
}

Result<Page> Client::list(const ListRequest& request) {
  return about(request.prefix, [&] -> Result<Page> {
    // XML cannot carry every key, so they come encoded.
    Request get{.method = "GET",
                .location = {.bucket = request.prefix.bucket},
                .query = {{"list-type", "2"},
                          {"encoding-type", "url"},
                          {"max-keys", std::to_string(std::clamp(request.limit, 1U, 1000U))},
                          {"prefix", request.prefix.key},
                          {"delimiter", request.delimiter},
                          {"continuation-token", request.next},
                          {"start-after", request.next.empty() ? request.start_after : ""}}};
    std::erase_if(get.query, [](const auto& each) { return each.second.empty(); });
    WEFT_ASSIGN(const Reply reply, session_->call(std::move(get)));
    WEFT_ASSIGN(Page page, parse_page(reply.body));
    if (!page.next.empty() && page.next == request.next) {
      return fail(EPROTO, "the store's listing does not advance");
    }
    for (const Object& object : page.objects) {
      if (object.key.starts_with(request.prefix.key)) continue;
      return fail(EPROTO, "the store lists \"{}\", which is outside the prefix",
                  printable(object.key.substr(0, max_key_size)));
    }
    return page;
  });
}

}  // namespace weft::s3
