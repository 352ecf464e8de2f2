// What an S3 store answers, AWS's two files, and s3:// URLs.
#include <array>
#include <ranges>

#include "server/object/reply.h"
#include "server/object/text.h"
#include "tests/fuzz/targets/targets.h"

namespace weft::fuzz {
namespace {

std::vector<std::string> seeds() {
  const std::string ok = "HTTP/1.1 200 OK\r\n\r\n";
  return {
      ok + "<ListBucketResult><EncodingType>url</EncodingType><IsTruncated>true</IsTruncated>"
           "<NextContinuationToken>t</NextContinuationToken><Contents><Key>a+%2B</Key>"
           "<Size>1</Size><ETag>&#34;e&#34;</ETag>"
           "<LastModified>2020-01-02T03:04:05.000Z</LastModified></Contents>"
           "<CommonPrefixes><Prefix>b/</Prefix></CommonPrefixes></ListBucketResult>",
      ok + "<InitiateMultipartUploadResult><UploadId>u</UploadId></InitiateMultipartUploadResult>",
      ok + "<CompleteMultipartUploadResult><ETag>\"e-2\"</ETag></CompleteMultipartUploadResult>",
      ("HTTP/1.1 400 Bad\r\n\r\n"
       "<Error><Code>Odd</Code><Message>m</Message><Region>eu-west-1</Region></Error>"),
      ("HTTP/1.1 206 Partial\r\nETag: \"e\"\r\nContent-Length: 4\r\nx-amz-meta-a: b\r\n"
       "Last-Modified: Thu, 02 Jan 2020 03:04:05 GMT\r\nContent-Range: bytes 2-5/9\r\n\r\nabcd"),
      ("[default]\naws_access_key_id = a # b\naws_secret_access_key = 'c'\nregion = d\n"
       "services = e\ns3 =\n  addressing_style = virtual\n"
       "[services e]\ns3 =\n  endpoint_url = https://store.invalid:9000/\n"),
      "s3://bucket/a b/../%"};
}

bool run_reply(std::string_view input) {
  const size_t blank_line = input.find("\r\n\r\n");
  if (blank_line == std::string_view::npos) return false;
  s3::Reply reply;
  for (const auto line : std::views::split(input.substr(0, blank_line), '\n')) {
    reply.add_line(std::string_view(line.begin(), line.end()));
  }
  reply.body = input.substr(blank_line + 4);

  if (const std::optional<s3::Refusal> refusal = s3::refusal_in(reply)) {
    WEFT_ASSERT(refusal->region.empty() || s3::is_region(refusal->region));
    const Error error = s3::error_of(*refusal, {});
    WEFT_ASSERT(error.cause.size() < 2 * kib && !error.cause.contains('\n'));
    return !refusal->code.empty();
  }

  std::vector<std::byte> first(1);
  std::vector<std::byte> second(3);
  const std::array<std::span<std::byte>, 3> into{first, {}, second};
  s3::Download download("", 2, into);
  if (download.take(reply, std::as_bytes(std::span(reply.body)))) {
    WEFT_ASSERT(download.missing() + reply.body.size() == 4);
  }
  return s3::parse_page(reply.body) || s3::parse_upload_id(reply.body) ||
         s3::parse_completed_etag(reply.body) || s3::parse_head(reply);
}

bool run_profile(std::string_view input) {
  const Result<s3::Profile> profile = s3::load_profile(
      {}, {.variable = [](const char*) { return std::string(); },
           .file = [&](const std::string&) -> Result<std::string> { return std::string(input); }});
  if (!profile) return false;
  s3::Request request{.method = "GET", .location = {.bucket = "b", .key = std::string(input)}};
  WEFT_ASSERT(s3::add_digest(request, profile->credentials).has_value());
  const s3::SignedRequest ready = s3::sign(request, *profile, profile->region, {}).value();
  WEFT_ASSERT(s3::fits_in_header(ready.url) && !ready.url.contains(' '));
  for (const auto& [name, value] : ready.headers) WEFT_ASSERT(s3::fits_in_header(value));
  return true;
}

bool run(std::string_view input) {
  const Result<s3::Location> location = s3::parse_location(input);
  if (location) WEFT_ASSERT(s3::parse_location(location->url()).value() == *location);
  return location || run_reply(input) || run_profile(input);
}

}  // namespace

Target s3_text() { return {.name = "s3_text", .quick_runs = 10000, .seeds = seeds, .run = run}; }

}  // namespace weft::fuzz
