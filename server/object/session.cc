#include "server/object/session.h"

#include "server/object/text.h"

namespace weft::s3 {
namespace {

constexpr uint32_t max_lessons = 5;  // In one call: one of each kind, and a spare.
constexpr size_t max_regions = 256;

// Less does not count as progress, or a download could take an attempt for each byte.
constexpr uint64_t least_progress = 64 * kib;

// The store answers only when it has joined the parts.
constexpr int stalls_to_complete = 4;

bool is_completion(const Request& request) {
  return request.method == "POST" && request.query.contains("uploadId");
}

// A listing, and the start and the end of an upload.
bool is_answered_in_xml(const Request& request) {
  return request.method == "POST" || (request.method == "GET" && request.location.key.empty());
}

// AWS says so without naming the right region, for one if the wrong one is newer than 2019.
bool is_in_an_unnamed_region(const Refusal& refusal) {
  return refusal.region.empty() &&
         (refusal.status / 100 == 3 || refusal.code == "IllegalLocationConstraintException");
}

// As AWS does for a bucket with Object Lock. Its code, InvalidRequest, stands for much else too.
bool asks_for_md5(const Refusal& refusal) {
  return refusal.status == 400 &&
         (refusal.code == "MissingContentMD5" || refusal.message.contains("Content-MD5"));
}

}  // namespace

Duration backoff(const Options& options, uint32_t failures, uint64_t random) {
  Duration bound = options.first_backoff;
  for (uint32_t i = 1; i < failures && bound < options.max_backoff; ++i) bound *= 2;
  bound = std::min(bound, options.max_backoff);
  return bound - Duration(random % (bound.count() / 2 + 1));
}

Result<Reply> Session::call(Request request, Download* download) {
  WEFT_TRY(check_bucket(request.location.bucket));
  WEFT_TRY(add_digest(request, profile_.credentials));
  uint32_t failures = 0;
  uint32_t lessons = 0;
  for (;; ++retries_) {
    const uint64_t missing = download != nullptr ? download->missing() : 0;
    Result<Reply> reply = attempt(request, download);
    if (reply) {
      std::optional<Refusal> refusal = refusal_in(*reply);
      if (!refusal) return reply;
      // After this an upload cannot be completed any more, however often we ask.
      if (is_completion(request) && refusal->code == "ConditionalRequestConflict") {
        return fail(ESTALE, "someone else was writing or deleting the object");
      }
      if (is_in_an_unnamed_region(*refusal)) refusal->region = ask_region(request.location.bucket);
      if (lessons < max_lessons && learn(request.location.bucket, *refusal, *reply)) {
        ++lessons;
        continue;
      }
      reply = fail(error_of(*refusal, profile_.credentials));
    }
    if (!reply.failed_with(EAGAIN)) return reply;

    if (download != nullptr && missing - download->missing() >= least_progress) {
      failures = 0;
      continue;
    }
    if (++failures >= options_.attempts) {
      return fail(EAGAIN, "{}; gave up on {} after {} attempts", reply.error().cause,
                  profile_.endpoint.empty() ? "AWS" : profile_.endpoint, failures);
    }
    WEFT_TRY(connection_->pause(backoff(options_, failures, clock_.random())));
  }
}

Result<Reply> Session::attempt(Request& request, Download* download) {
  if (download != nullptr) download->ask(request.headers);
  if (sends_md5_ && request.method == "PUT") WEFT_TRY(add_md5(request));
  Result<Reply> reply = exchange(request, download);
  // A cut after the last byte has cost nothing.
  if (download != nullptr && download->missing() == 0 && reply.failed_with(EAGAIN)) {
    return Reply{.status = 206};
  }
  if (!reply) return reply;
  if (!reply->succeeded()) return request.method == "HEAD" ? explain_head(request, *reply) : reply;

  // A body without a length ends when the connection does, so a cut can look like success.
  if (download != nullptr) WEFT_TRY(download->take(*reply, {}));
  if ((download != nullptr && download->missing() > 0) ||
      (is_answered_in_xml(request) && lacks_its_document(*reply))) {
    return fail(EAGAIN, "the store's answer was cut short");
  }
  return reply;
}

Result<Reply> Session::exchange(const Request& request, Download* download) {
  WEFT_ASSIGN(const SignedRequest ready, sign(request, profile_, region_of(request.location.bucket),
                                              clock_.wall_time() + skew_));
  Result<Reply> reply = connection_->exchange(
      ready, download, options_.stall * (is_completion(request) ? stalls_to_complete : 1));
  if (!reply.failed_with(EPIPE)) return reply;
  if (request.method == "PUT") return explain_hang_up(request, reply.error());
  return fail(EAGAIN, "{}", reply.error().cause);
}

// A refused HEAD has no body to tell a missing bucket from a missing object, or a wrong key from a
// wrong clock. A GET of one byte is refused in words.
Result<Reply> Session::explain_head(const Request& head, Reply refused) {
  if (refused.status / 100 == 5) return refused;
  if (refusal_in(refused)->code.starts_with("NoSuch")) return refused;

  Request get = head;
  get.method = "GET";
  get.headers["range"] = "bytes=0-0";
  WEFT_ASSIGN(Reply reply, exchange(get, nullptr));
  if (!reply.succeeded() && reply.status != 416) return reply;
  return fail(EAGAIN, "the store refuses HEAD (HTTP {}) but not GET", refused.status);
}

// A store may ask for a body before it finds that there is nowhere to put it, and then hang up.
Result<Reply> Session::explain_hang_up(const Request& put, const Error& cut) {
  Request get{.method = "GET", .location = put.location};
  if (put.query.contains("uploadId")) {
    get.query = {{"uploadId", put.query.at("uploadId")}, {"max-parts", "1"}};
  } else {
    get.headers["range"] = "bytes=0-0";
  }
  WEFT_TRY(add_digest(get, profile_.credentials));
  Result<Reply> reply = exchange(get, nullptr);
  if (reply && !reply->succeeded()) {
    const std::string code = refusal_in(*reply)->code;
    if (code == "NoSuchBucket" || code == "NoSuchUpload") return reply;
  }
  if (reply.failed_with(ECANCELED)) return reply;
  return fail(EAGAIN, "{}", cut.cause);
}

// Any answer to a HEAD of the bucket may name it, a refusal too. Empty if this one does not.
std::string Session::ask_region(const std::string& bucket) {
  Request head{.method = "HEAD", .location = {.bucket = bucket}};
  if (!add_digest(head, profile_.credentials)) return {};
  const Result<Reply> reply = exchange(head, nullptr);
  const std::string region = reply ? reply->header("x-amz-bucket-region") : "";
  return is_region(region) ? region : "";
}

bool Session::learn(const std::string& bucket, const Refusal& refusal, const Reply& reply) {
  if (!refusal.region.empty() && refusal.region != region_of(bucket)) {
    if (regions_.size() >= max_regions) regions_.clear();
    regions_[bucket] = refusal.region;
    return true;
  }
  if (refusal.code == "RequestTimeTooSkewed") {
    const Result<WallTime> theirs = parse_http_time(reply.header("date"));
    if (theirs) skew_ = *theirs - clock_.wall_time();
    return theirs.has_value();
  }
  if (!sends_md5_ && asks_for_md5(refusal)) {
    sends_md5_ = true;
    return true;
  }
  return error_of(refusal, profile_.credentials).code == EACCES && renew_credentials();
}

// Credentials that are meant for another endpoint must not go to this one.
bool Session::renew_credentials() {
  Result<Profile> fresh = load_profile(options_.overrides, Environment::of_process());
  if (!fresh || fresh->endpoint != profile_.endpoint ||
      fresh->credentials == profile_.credentials) {
    return false;
  }
  profile_.credentials = std::move(fresh->credentials);
  return true;
}

const std::string& Session::region_of(const std::string& bucket) const {
  const auto found = regions_.find(bucket);
  return found == regions_.end() ? profile_.region : found->second;
}

}  // namespace weft::s3
