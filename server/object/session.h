#pragma once

#include <map>
#include <memory>
#include <string>

#include "server/object/client.h"
#include "server/object/connection.h"

namespace weft::s3 {

// The pause after so many failures in a row: from half of a doubling bound up to all of it.
Duration backoff(const Options& options, uint32_t failures, uint64_t random);

// Makes a request until it succeeds or cannot, and learns from refusals: a bucket's region, the
// store's time, that it wants MD5, new credentials.
class Session : Pinned {
 public:
  Session(Options options, Profile profile, std::unique_ptr<Connection> connection)
      : options_(std::move(options)),
        profile_(std::move(profile)),
        connection_(std::move(connection)) {}

  // Only successful replies come back. Errors do not name the object.
  Result<Reply> call(Request request, Download* download = nullptr);

  void cancel() { connection_->cancel(); }
  [[nodiscard]] uint64_t retries() const { return retries_; }

 private:
  Result<Reply> attempt(Request& request, Download* download);
  Result<Reply> exchange(const Request& request, Download* download);
  Result<Reply> explain_head(const Request& head, Reply refused);
  Result<Reply> explain_hang_up(const Request& put, const Error& cut);
  std::string ask_region(const std::string& bucket);
  bool learn(const std::string& bucket, const Refusal& refusal, const Reply& reply);
  bool renew_credentials();
  [[nodiscard]] const std::string& region_of(const std::string& bucket) const;

  Options options_;
  Profile profile_;
  std::unique_ptr<Connection> connection_;
  SystemClock clock_;
  Duration skew_{};                             // The store's time less ours.
  std::map<std::string, std::string> regions_;  // Of buckets that are not in the profile's.
  bool sends_md5_ = false;
  uint64_t retries_ = 0;
};

}  // namespace weft::s3
