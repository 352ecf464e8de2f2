#include "server/object/reply.h"

#include <array>
#include <clocale>
#include <ctime>
#include <pugixml.hpp>

#include "common/runtime/printable.h"
#include "server/object/text.h"

namespace weft::s3 {
namespace {

constexpr size_t npos = std::string_view::npos;
constexpr size_t max_etag_size = 256;
constexpr size_t max_token_size = 8 * kib;
constexpr size_t max_quoted_size = 300;

Failure nonsense(std::string_view what) {
  return fail(EPROTO, "the store's answer {}; is the endpoint an S3 service?", what);
}

// Null unless the text is well formed, and has that root. pugixml expands no entities of a DTD.
pugi::xml_node root_of(pugi::xml_document& document, std::string_view text, const char* name) {
  const bool parsed =
      document.load_buffer(text.data(), text.size(),
                           pugi::parse_default | pugi::parse_ws_pcdata_single, pugi::encoding_utf8);
  return parsed ? document.child(name) : pugi::xml_node();
}

std::string_view text_in(pugi::xml_node node, const char* child) { return node.child_value(child); }

// Whatever follows the seconds is left out: stores give fractions in listings but not in headers.
Result<WallTime> parse_time(const std::string& text, const char* format) {
  static const locale_t english = ::newlocale(LC_ALL_MASK, "C", nullptr);
  constexpr time_t latest = std::chrono::floor<std::chrono::seconds>(Duration::max() / 2).count();
  std::tm fields{};
  if (::strptime_l(text.c_str(), format, &fields, english) == nullptr)
    return nonsense("has a bad time");
  return std::chrono::system_clock::from_time_t(std::clamp<time_t>(::timegm(&fields), 0, latest));
}

Result<uint64_t> parse_size(std::string_view text) {
  const std::optional<uint64_t> size = number_in(trimmed(text));
  if (!size || *size > INT64_MAX) return nonsense("has a bad size");
  return *size;
}

// As in a form: a space comes as "+", and a plus as "%2B".
Result<std::string> url_decoded(std::string_view text) {
  std::string decoded;
  for (size_t at = 0; at < text.size(); ++at) {
    if (text[at] != '%') {
      decoded += text[at] == '+' ? ' ' : text[at];
      continue;
    }
    const std::optional<uint64_t> byte = number_in(text.substr(at + 1, 2), 16);
    if (!byte || at + 2 >= text.size()) return nonsense("has a badly encoded key");
    decoded += static_cast<char>(*byte);
    at += 2;
  }
  return decoded;
}

struct Meaning {
  std::string_view code;
  int error;
  std::string_view cause;
};

constexpr std::string_view changed = "the object has changed";
constexpr std::string_view busy = "the store is busy or failing";
constexpr std::string_view damaged = "the bytes were damaged on their way";
constexpr std::string_view bad_key = "the store takes no such key; is it UTF-8?";
constexpr std::string_view bad_parts = "the store does not accept the upload's parts";
constexpr std::string_view elsewhere = "the bucket is at another endpoint, or in another region";

constexpr auto meanings = std::to_array<Meaning>({
    {"NoSuchBucket", ENXIO, "there is no such bucket"},
    {"NoSuchKey", ENOENT, "there is no such object"},
    {"NoSuchUpload", ENOENT, "the upload was aborted, or has expired"},
    {"InvalidAccessKeyId", EACCES, "the store does not know the access key"},
    {"SignatureDoesNotMatch", EACCES, "the secret key is wrong"},
    {"ExpiredToken", EACCES, "the session token has expired"},
    {"TokenRefreshRequired", EACCES, "the session token has expired"},
    {"InvalidToken", EACCES, "the session token is wrong"},
    {"InvalidTokenId", EACCES, "the session token is wrong"},
    {"InvalidObjectState", EIO, "the object is in cold storage; restore it first"},
    {"RequestTimeTooSkewed", EIO, "this machine's clock is too far from the store's"},
    {"AuthorizationHeaderMalformed", EINVAL, "the region or the access key is wrong"},
    {"PermanentRedirect", EINVAL, elsewhere},
    {"IllegalLocationConstraintException", EINVAL, elsewhere},
    {"InvalidURI", EINVAL, bad_key},
    {"XMinioInvalidObjectName", EINVAL, bad_key},
    {"InvalidPart", EINVAL, bad_parts},
    {"InvalidPartOrder", EINVAL, bad_parts},
    {"EntityTooSmall", EINVAL, bad_parts},
    {"EntityTooLarge", EFBIG, "the store takes nothing so large"},
    {"QuotaExceeded", ENOSPC, "the bucket is over its quota"},
    {"XMinioAdminBucketQuotaExceeded", ENOSPC, "the bucket is over its quota"},
    {"BadDigest", EAGAIN, damaged},
    {"XAmzContentSHA256Mismatch", EAGAIN, damaged},
    {"IncompleteBody", EAGAIN, damaged},
    {"PreconditionFailed", ESTALE, changed},
    {"ConditionalRequestConflict", EAGAIN, "someone else is writing the object"},
    {"OperationAborted", EAGAIN, busy},
    {"PriorRequestNotComplete", EAGAIN, busy},
    {"RequestTimeout", EAGAIN, busy},
    {"RequestTimeoutException", EAGAIN, busy},
    {"RequestLimitExceeded", EAGAIN, busy},
    {"BandwidthLimitExceeded", EAGAIN, busy},
    {"InternalError", EAGAIN, busy},
    {"ServiceUnavailable", EAGAIN, busy},
    {"SlowDown", EAGAIN, busy},
});

Meaning meaning_of(const Refusal& refusal) {
  const auto known = std::ranges::find(meanings, refusal.code, &Meaning::code);
  if (known != meanings.end()) return *known;
  // It has many spellings, the key service's among them, and may come with status 400.
  if (refusal.code.contains("Throttl")) return {.error = EAGAIN, .cause = busy};
  switch (refusal.code == "AccessDenied" ? 403 : refusal.status) {
    case 200:  // The status had been sent when the work failed.
      return {.error = EAGAIN, .cause = busy};
    case 307:
      return {.error = EAGAIN, .cause = "the bucket is at another endpoint for now"};
    case 401:
    case 403:
      return {.error = EACCES, .cause = "access is denied"};
    case 404:  // Only S3's own code may be taken to say that an object is gone.
      return {.error = EPROTO, .cause = "nothing is there; is the endpoint an S3 service?"};
    case 408:
    case 429:
      return {.error = EAGAIN, .cause = busy};
    case 412:
      return {.error = ESTALE, .cause = changed};
    case 416:
      return {.error = ERANGE, .cause = "the object is shorter than that"};
    case 501:
      return {.error = EINVAL, .cause = "the store cannot do that"};
    case 507:
      return {.error = ENOSPC, .cause = "the store is full"};
    default:
      break;
  }
  if (refusal.status / 100 == 3) return {.error = EINVAL, .cause = elsewhere};
  if (refusal.status / 100 == 5) return {.error = EAGAIN, .cause = busy};
  return {.error = refusal.status / 100 == 4 ? EINVAL : EIO, .cause = "the store refuses"};
}

// Some stores repeat a request's headers in their complaints.
std::string quotable(std::string text, const Credentials& credentials) {
  for (const std::string& secret : {credentials.token, credentials.secret}) {
    if (!secret.empty() && text.contains(secret)) text = "words that hold a secret";
  }
  return printable(std::string_view(text).substr(0, max_quoted_size));
}

}  // namespace

std::string Reply::header(const std::string& name) const {
  const auto found = headers.find(name);
  return found == headers.end() ? "" : found->second;
}

void Reply::add_line(std::string_view line) {
  if (line.starts_with("HTTP/")) {
    const std::string_view rest = trimmed(line.substr(std::min(line.find(' '), line.size())));
    *this = {.status = static_cast<int>(number_in(rest.substr(0, 3)).value_or(0))};
  } else if (const size_t colon = line.find(':'); colon != npos) {
    headers[lower_case(line.substr(0, colon))] = trimmed(line.substr(colon + 1));
  }
}

std::optional<Refusal> refusal_in(const Reply& reply) {
  if (reply.succeeded() && !reply.body.contains("<Error")) return std::nullopt;
  pugi::xml_document document;
  const pugi::xml_node error = root_of(document, reply.body, "Error");
  if (reply.succeeded() && !error) return std::nullopt;

  Refusal refusal{.status = reply.status,
                  .code = error.child_value("Code"),
                  .message = error.child_value("Message"),
                  .region = reply.header("x-amz-bucket-region")};
  if (refusal.code.empty()) refusal.code = reply.header("x-minio-error-code");
  if (refusal.region.empty()) refusal.region = error.child_value("Region");
  if ((reply.status / 100 != 3 && reply.status != 400) || !is_region(refusal.region))
    refusal.region.clear();
  return refusal;
}

bool lacks_its_document(const Reply& reply) {
  if (reply.header("content-type").starts_with("text/html")) return false;
  pugi::xml_document document;
  return !document.load_buffer(reply.body.data(), reply.body.size(), pugi::parse_default,
                               pugi::encoding_utf8);
}

Error error_of(const Refusal& refusal, const Credentials& credentials) {
  const Meaning meaning = meaning_of(refusal);
  std::string words = fmt::format("HTTP {}", refusal.status);
  if (!refusal.code.empty()) words += " " + refusal.code;
  if (meaning.code.empty() && !refusal.message.empty()) words += ": " + refusal.message;
  std::string cause = fmt::format("{} ({})", meaning.cause, quotable(words, credentials));
  if (meaning.error == EACCES) {
    cause += credentials.key_id.empty() ? "; the request was anonymous"
                                        : "; check the credentials from " + credentials.origin;
  }
  return {.code = meaning.error, .cause = cause};
}

Result<WallTime> parse_http_time(const std::string& text) {
  return parse_time(text, "%a, %d %b %Y %H:%M:%S");
}

Result<std::string> parse_etag(std::string_view text) {
  text = trimmed(text);
  if (text.size() >= 2 && text.starts_with('"') && text.ends_with('"')) {
    text = text.substr(1, text.size() - 2);
  }
  if (text.empty() || text.size() > max_etag_size || text.contains('"') || !fits_in_header(text)) {
    return nonsense("has no usable ETag");
  }
  return std::string(text);
}

Result<Object> parse_head(const Reply& reply) {
  constexpr std::string_view prefix = "x-amz-meta-";
  Object object;
  WEFT_ASSIGN(object.etag, parse_etag(reply.header("etag")));
  WEFT_ASSIGN(object.size, parse_size(reply.header("content-length")));
  WEFT_ASSIGN(object.modified, parse_http_time(reply.header("last-modified")));
  const std::string kind = reply.header("x-amz-storage-class");
  object.cold =
      kind == "GLACIER" || kind == "DEEP_ARCHIVE" || reply.headers.contains("x-amz-archive-status");
  object.expires = reply.header("x-amz-expiration").contains("expiry-date=");
  for (const auto& [name, value] : reply.headers) {
    if (name.starts_with(prefix)) object.metadata[name.substr(prefix.size())] = value;
  }
  return object;
}

Result<Page> parse_page(std::string_view body) {
  pugi::xml_document document;
  const pugi::xml_node root = root_of(document, body, "ListBucketResult");
  if (!root) return nonsense("is not a listing");
  const bool encoded = text_in(root, "EncodingType") == "url";
  const auto key_of = [&](std::string_view text) -> Result<std::string> {
    if (text.empty()) return nonsense("lists an empty key");
    return encoded ? url_decoded(text) : std::string(text);
  };

  Page page;
  for (const pugi::xml_node entry : root.children("Contents")) {
    Object& object = page.objects.emplace_back();
    WEFT_ASSIGN(object.key, key_of(text_in(entry, "Key")));
    WEFT_ASSIGN(object.size, parse_size(text_in(entry, "Size")));
    WEFT_ASSIGN(object.etag, parse_etag(text_in(entry, "ETag")));
    WEFT_ASSIGN(object.modified,
                parse_time(entry.child_value("LastModified"), "%Y-%m-%dT%H:%M:%S"));
  }
  for (const pugi::xml_node entry : root.children("CommonPrefixes")) {
    WEFT_ASSIGN(page.prefixes.emplace_back(), key_of(text_in(entry, "Prefix")));
  }
  // A listing is whole only if the store says so.
  if (trimmed(text_in(root, "IsTruncated")) == "false") return page;
  page.next = text_in(root, "NextContinuationToken");
  if (page.next.empty() || page.next.size() > max_token_size) {
    return nonsense("does not say where the listing goes on");
  }
  return page;
}

Result<std::string> parse_upload_id(std::string_view body) {
  pugi::xml_document document;
  const std::string_view id =
      text_in(root_of(document, body, "InitiateMultipartUploadResult"), "UploadId");
  if (id.empty() || id.size() > max_token_size) return nonsense("names no upload");
  return std::string(id);
}

Result<std::string> parse_completed_etag(std::string_view body) {
  pugi::xml_document document;
  return parse_etag(text_in(root_of(document, body, "CompleteMultipartUploadResult"), "ETag"));
}

Download::Download(std::string etag, uint64_t offset, Destination into)
    : etag_(std::move(etag)), next_(offset), end_(offset), later_pieces_(into) {
  for (const auto piece : into) end_ += piece.size();
}

void Download::ask(Headers& headers) {
  WEFT_ASSERT(missing() > 0);
  headers["range"] = fmt::format("bytes={}-{}", next_, end_ - 1);
  if (!etag_.empty()) headers["if-match"] = fmt::format("\"{}\"", etag_);
  checked_ = false;
}

// Neither If-Match nor Range is taken on trust: a cache on the way may ignore both.
Status Download::check(const Reply& reply) {
  WEFT_ASSIGN(const std::string etag, parse_etag(reply.header("etag")));
  if (etag_.empty()) etag_ = etag;
  if (etag != etag_) return fail(ESTALE, "{}", changed);

  if (reply.status == 200) {
    if (next_ == 0 && number_in(reply.header("content-length")) == end_) return {};
    return nonsense("ignores the range");
  }
  const std::string range = reply.header("content-range");
  if (range.starts_with(fmt::format("bytes {}-{}/", next_, end_ - 1))) return {};
  const std::optional<uint64_t> size =
      number_in(std::string_view(range).substr(range.rfind('/') + 1));
  if (size && *size < end_) return fail(ERANGE, "the object has only {} bytes", *size);
  return nonsense("has another range");
}

Status Download::take(const Reply& reply, std::span<const std::byte> bytes) {
  if (!checked_) WEFT_TRY(check(reply));
  checked_ = true;
  if (bytes.size() > missing()) return nonsense("is longer than its range");
  next_ += bytes.size();
  while (!bytes.empty()) {
    if (piece_.empty()) {
      piece_ = later_pieces_.front();
      later_pieces_ = later_pieces_.subspan(1);
    }
    const size_t size = std::min(piece_.size(), bytes.size());
    std::ranges::copy(bytes.first(size), piece_.begin());
    piece_ = piece_.subspan(size);
    bytes = bytes.subspan(size);
  }
  return {};
}

}  // namespace weft::s3
