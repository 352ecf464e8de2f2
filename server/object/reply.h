#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "server/object/request.h"

// What a store answers, and what it means. Whatever makes no sense is EPROTO.
namespace weft::s3 {

struct Reply {
  int status = 0;
  Headers headers;
  std::string body;

  [[nodiscard]] bool succeeded() const { return status / 100 == 2; }
  [[nodiscard]] std::string header(const std::string& name) const;

  // Takes a status line, which starts the reply afresh, or a header's line.
  void add_line(std::string_view line);
};

struct Refusal {
  int status = 0;
  std::string code;  // S3's, such as "NoSuchKey". An answer to HEAD has no body, so may have none.
  std::string message;
  std::string region;  // The bucket's, if the store says that we have the wrong one.
};

// Even a reply with status 200 can be one.
std::optional<Refusal> refusal_in(const Reply& reply);

// Whether the XML that a successful reply should have is missing or broken, as it may be if the
// store failed while it answered. A web page is no such accident.
bool lacks_its_document(const Reply& reply);

// With the errnos of client.h. EAGAIN means that another attempt may succeed.
Error error_of(const Refusal& refusal, const Credentials& credentials);

Result<WallTime> parse_http_time(const std::string& text);
Result<std::string> parse_etag(std::string_view text);
Result<Object> parse_head(const Reply& reply);
Result<Page> parse_page(std::string_view body);
Result<std::string> parse_upload_id(std::string_view body);
Result<std::string> parse_completed_etag(std::string_view body);

// A range of one version of an object on its way into memory, over as many replies as it takes.
class Download {
 public:
  // An empty etag becomes that of the first reply.
  Download(std::string etag, uint64_t offset, Destination into);

  // Adds the headers that ask for what is still missing.
  void ask(Headers& headers);

  // Takes the next bytes of a successful reply, unless it is not what ask() asked for.
  Status take(const Reply& reply, std::span<const std::byte> bytes);

  [[nodiscard]] uint64_t missing() const { return end_ - next_; }

 private:
  Status check(const Reply& reply);

  std::string etag_;
  uint64_t next_;
  uint64_t end_;
  std::span<std::byte> piece_;  // What is left of the one being filled.
  Destination later_pieces_;
  bool checked_ = false;
};

}  // namespace weft::s3
