#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>

#include "server/object/object.h"
#include "server/object/profile.h"

namespace weft::s3 {

class Session;

struct Options {
  Overrides overrides;
  uint32_t attempts = 10;          // In a row without progress.
  Duration first_backoff = 100ms;  // It doubles, with jitter.
  Duration max_backoff = 10s;
  Duration stall = 30s;  // How long a connection may carry nothing.
};

// What a write may replace.
struct Condition {
  static Condition absent() { return {.must_be_absent = true}; }
  static Condition matches(std::string etag) { return {.etag = std::move(etag)}; }
  static Condition none() { return {}; }

  bool must_be_absent = false;
  std::string etag;
};

// A multipart upload. It is plain data: any thread's or server's client may send its parts.
struct Upload {
  Location location;
  std::string id;
  std::string mark;  // Tells its object from any other, should the answer to complete() be lost.
};

struct Part {
  uint32_t number = 0;  // From 1 to max_parts.
  std::string etag;
};

struct ListRequest {
  Location prefix;
  std::string next;         // The previous page's.
  std::string start_after;  // A key. It counts only without `next`.
  std::string delimiter;
  uint32_t limit = 1000;
};

// A blocking S3 client over connections that stay open. One thread at a time, but for cancel().
//
// Calls retry what may pass. Every error has a cause that names the object and holds no secret:
//   ENOENT        there is no such object, or no such upload
//   ENXIO         there is no such bucket
//   ESTALE        the object is not the one with the given etag: it has changed, or is gone
//   EEXIST        Condition::absent() does not hold
//   EACCES        the credentials are missing or wrong, or do not allow it
//   ECANCELED     cancel() was called
//   EAGAIN        the store was busy, failing or out of reach at every attempt
//   ENOSPC        the store is full, or the bucket is over its quota
//   EINVAL, EFBIG, ERANGE, EPROTO, EIO   the request or the answer makes no sense
// A write that fails with EAGAIN or ECANCELED may have happened.
class Client : Pinned {
 public:
  // Reads the AWS variables and files, and sends nothing. The first call loads libcurl.
  static Result<std::unique_ptr<Client>> create(const Options& options = {});
  ~Client();

  // From any thread. The call in progress and all later ones fail, soon, with ECANCELED.
  void cancel();

  Result<Object> head(const Location& object);

  // Fills all of `into` from `offset`, or fails. With an empty etag, any one version will do.
  Status get(const Location& object, const std::string& etag, uint64_t offset, Destination into);

  // These return etags. The store checks the bytes against their SHA-256 before it keeps them.
  Result<std::string> put(const Location& object, Source bytes, const Condition& condition,
                          const Metadata& metadata = {});
  Result<Upload> create_upload(const Location& object, const Metadata& metadata = {});
  Result<Part> upload_part(const Upload& upload, uint32_t number, Source bytes);
  Result<std::string> complete(const Upload& upload, std::span<const Part> parts,
                               const Condition& condition);

  // Both succeed if there is nothing to take away.
  Status abort(const Upload& upload);
  Status remove(const Location& object);

  Result<Page> list(const ListRequest& request);

  // Attempts that failed and were made again, since create().
  [[nodiscard]] uint64_t retries() const;

 private:
  explicit Client(std::unique_ptr<Session> session);

  std::unique_ptr<Session> session_;
};

}  // namespace weft::s3
