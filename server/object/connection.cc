#include "server/object/connection.h"

#include <array>
#include <vector>

#include "common/http/libcurl.h"
#include "common/runtime/printable.h"

namespace weft::s3 {
namespace {

// A page of a thousand of the longest keys, with every byte encoded, has 3.5 MiB.
constexpr size_t max_reply_size = 8 * mib;
constexpr size_t max_headers_size = 64 * kib;
constexpr long buffer_size = 256 * kib;

// A store that refuses a large body hangs up while we send, and its reason is lost. So we ask
// first.
constexpr uint64_t ask_first_size = 256 * kib;

// A trickle is no stall, but must end too: it gets so many stalls' time, and more for its size.
constexpr int stalls_in_exchange = 10;
constexpr uint64_t slowest_bytes_per_second = 16 * kib;

Instant now() { return std::chrono::steady_clock::now(); }

Result<Libcurl::List> header_list(const SignedRequest& request) {
  std::vector<std::string> lines{size_of(request.body) >= ask_first_size ? "Expect: 100-continue"
                                                                         : "Expect:"};
  for (const auto& [name, value] : request.headers) {
    // To libcurl, "name:" means to send no such header.
    const bool blank = value.find_first_not_of(' ') == std::string::npos;
    lines.push_back(blank ? name + ";" : fmt::format("{}: {}", name, value));
  }
  return libcurl()->list_of(lines);
}

Failure failure_of(CURLcode code, const char* detail) {
  const std::string words = printable(*detail != '\0' ? detail : libcurl()->strerror(code));
  switch (code) {
    case CURLE_PEER_FAILED_VERIFICATION:
      return fail(
          EPROTO,
          "the store's certificate is not trusted ({}); name its authority in AWS_CA_BUNDLE",
          words);
    case CURLE_SSL_CACERT_BADFILE:
      return fail(EINVAL, "cannot use the authorities' certificates ({}); check AWS_CA_BUNDLE",
                  words);
    case CURLE_URL_MALFORMAT:
      return fail(EINVAL, "the endpoint is not a URL ({})", words);
    case CURLE_UNSUPPORTED_PROTOCOL:
    case CURLE_WEIRD_SERVER_REPLY:
      return fail(EPROTO, "the endpoint does not speak HTTP ({})", words);
    case CURLE_COULDNT_RESOLVE_PROXY:
    case CURLE_COULDNT_RESOLVE_HOST:
    case CURLE_COULDNT_CONNECT:
    case CURLE_SSL_CONNECT_ERROR:
      return fail(EAGAIN, "cannot reach the store ({})", words);
    case CURLE_SEND_ERROR:
      return fail(EPIPE, "the connection was cut ({})", words);
    default:
      return fail(EAGAIN, "the connection was cut ({})", words);
  }
}

}  // namespace

// What libcurl's callbacks share.
struct Connection::Transfer {
  Source body;
  Download* download = nullptr;

  Source unsent = body;
  size_t sent_of_piece = 0;
  size_t headers_size = 0;
  uint64_t moved = 0;  // Either way.
  Reply reply;
  Status verdict;  // Why a callback gave up.
  std::array<char, CURL_ERROR_SIZE> detail{};

  static size_t send(char* to, size_t /*one*/, size_t room, void* self) {
    auto& transfer = *static_cast<Transfer*>(self);
    size_t filled = 0;
    while (filled < room && !transfer.unsent.empty()) {
      const auto rest = transfer.unsent.front().subspan(transfer.sent_of_piece);
      const size_t size = std::min(rest.size(), room - filled);
      std::ranges::copy(rest.first(size), reinterpret_cast<std::byte*>(to) + filled);
      filled += size;
      transfer.sent_of_piece = size < rest.size() ? transfer.sent_of_piece + size : 0;
      if (size == rest.size()) transfer.unsent = transfer.unsent.subspan(1);
    }
    transfer.moved += filled;
    return filled;
  }

  // libcurl sends a request again by itself when a kept connection turns out to be dead.
  static int rewind(void* self, curl_off_t offset, int origin) {
    if (offset != 0 || origin != SEEK_SET) return CURL_SEEKFUNC_FAIL;
    auto& transfer = *static_cast<Transfer*>(self);
    transfer.unsent = transfer.body;
    transfer.sent_of_piece = 0;
    return CURL_SEEKFUNC_OK;
  }

  static size_t take_header(const char* line, size_t /*one*/, size_t size, void* self) {
    auto& transfer = *static_cast<Transfer*>(self);
    transfer.moved += size;
    transfer.headers_size += size;
    if (transfer.headers_size > max_headers_size) {
      transfer.verdict = fail(EPROTO, "the store's answer has too many headers");
      return 0;
    }
    transfer.reply.add_line({line, size});
    return size;
  }

  static size_t take_body(const char* bytes, size_t /*one*/, size_t size, void* self) {
    auto& transfer = *static_cast<Transfer*>(self);
    transfer.moved += size;
    if (transfer.download != nullptr && transfer.reply.succeeded()) {
      transfer.verdict =
          transfer.download->take(transfer.reply, std::as_bytes(std::span(bytes, size)));
    } else if (transfer.reply.body.size() + size > max_reply_size) {
      transfer.verdict =
          fail(EPROTO, "the store's answer is larger than {} MiB", max_reply_size / mib);
    } else {
      transfer.reply.body.append(bytes, size);
    }
    return transfer.verdict ? size : 0;
  }
};

Result<std::unique_ptr<Connection>> Connection::create(std::string ca_bundle) {
  WEFT_TRY(libcurl());
  std::unique_ptr<Connection> connection(new Connection(std::move(ca_bundle)));
  connection->handle_ = libcurl()->init();
  connection->multi_ = libcurl()->multi_init();
  if (connection->handle_ == nullptr || connection->multi_ == nullptr) {
    return fail(ENOMEM, "cannot start libcurl");
  }
  return connection;
}

Connection::~Connection() {
  libcurl()->cleanup(handle_);
  libcurl()->multi_cleanup(multi_);
}

void Connection::cancel() {
  cancelled_ = true;
  libcurl()->multi_wakeup(multi_);
}

Status Connection::wait(Duration at_most) {
  const auto milliseconds =
      std::chrono::ceil<std::chrono::milliseconds>(std::clamp<Duration>(at_most, 0s, 1s));
  if (!cancelled_ &&
      libcurl()->multi_poll(multi_, nullptr, 0, milliseconds.count(), nullptr) != CURLM_OK) {
    return fail(EIO, "libcurl cannot wait");
  }
  if (cancelled_) return fail(ECANCELED, "cancelled");
  return {};
}

Status Connection::pause(Duration duration) {
  for (const Instant end = now() + duration; now() < end;) WEFT_TRY(wait(end - now()));
  return {};
}

// Redirects are not followed, so nothing signed goes to any host but the endpoint.
Status Connection::configure(const SignedRequest& request, Transfer& transfer) {
  const auto set = [&](CURLoption option, auto value) {
    return libcurl()->set(handle_, option, value);
  };
  WEFT_TRY(set(CURLOPT_NOSIGNAL, 1L));
  WEFT_TRY(set(CURLOPT_URL, request.url.c_str()));
  WEFT_TRY(set(CURLOPT_PATH_AS_IS, 1L));  // In a key, ".." is just two dots.
  WEFT_TRY(set(CURLOPT_HTTP_VERSION, long{CURL_HTTP_VERSION_1_1}));
  WEFT_TRY(set(CURLOPT_SUPPRESS_CONNECT_HEADERS, 1L));
  WEFT_TRY(set(CURLOPT_USERAGENT, "weft"));
  WEFT_TRY(set(CURLOPT_BUFFERSIZE, buffer_size));
  WEFT_TRY(set(CURLOPT_ERRORBUFFER, transfer.detail.data()));
  WEFT_TRY(set(CURLOPT_HEADERFUNCTION, &Transfer::take_header));
  WEFT_TRY(set(CURLOPT_HEADERDATA, &transfer));
  WEFT_TRY(set(CURLOPT_WRITEFUNCTION, &Transfer::take_body));
  WEFT_TRY(set(CURLOPT_WRITEDATA, &transfer));
  if (!ca_bundle_.empty()) {
    WEFT_TRY(set(CURLOPT_CAINFO, ca_bundle_.c_str()));
    WEFT_TRY(set(CURLOPT_CAPATH, nullptr));  // Or the machine's would count as well.
  }

  WEFT_TRY(set(CURLOPT_CUSTOMREQUEST, request.method.c_str()));
  if (request.method == "HEAD") return set(CURLOPT_NOBODY, 1L);
  if (request.method != "PUT" && request.method != "POST") return {};
  WEFT_TRY(set(CURLOPT_UPLOAD, 1L));
  WEFT_TRY(set(CURLOPT_UPLOAD_BUFFERSIZE, buffer_size));
  WEFT_TRY(set(CURLOPT_INFILESIZE_LARGE, static_cast<curl_off_t>(size_of(request.body))));
  WEFT_TRY(set(CURLOPT_READFUNCTION, &Transfer::send));
  WEFT_TRY(set(CURLOPT_READDATA, &transfer));
  WEFT_TRY(set(CURLOPT_SEEKFUNCTION, &Transfer::rewind));
  return set(CURLOPT_SEEKDATA, &transfer);
}

Status Connection::drive(Transfer& transfer, Duration stall, uint64_t size) {
  const Duration allowed =
      stalls_in_exchange * stall + std::chrono::seconds(size / slowest_bytes_per_second);
  const Instant start = now();
  Instant last_moved = start;
  for (;;) {
    const uint64_t moved = transfer.moved;
    int count = 0;
    if (libcurl()->multi_perform(multi_, &count) != CURLM_OK)
      return fail(EIO, "libcurl has failed");
    if (const CURLMsg* done = libcurl()->multi_info_read(multi_, &count)) {
      WEFT_TRY(transfer.verdict);
      if (done->data.result == CURLE_OK) return {};
      return failure_of(done->data.result, transfer.detail.data());
    }
    if (transfer.moved != moved) last_moved = now();
    if (now() - last_moved >= stall) {
      return fail(EAGAIN, "the store has been silent for {:g} s", in_seconds(stall));
    }
    if (now() - start >= allowed) {
      return fail(EAGAIN, "the store has not finished in {:g} s", in_seconds(allowed));
    }
    WEFT_TRY(wait(last_moved + stall - now()));
  }
}

Result<Reply> Connection::exchange(const SignedRequest& request, Download* download,
                                   Duration stall) {
  if (cancelled_) return fail(ECANCELED, "cancelled");
  WEFT_ASSIGN(const Libcurl::List headers, header_list(request));
  Transfer transfer{.body = request.body, .download = download};
  const Status outcome = [&] -> Status {
    WEFT_TRY(configure(request, transfer));
    WEFT_TRY(libcurl()->set(handle_, CURLOPT_HTTPHEADER, headers.get()));
    if (libcurl()->multi_add_handle(multi_, handle_) != CURLM_OK)
      return fail(EIO, "libcurl has failed");
    return drive(transfer, stall,
                 download != nullptr ? download->missing() : size_of(request.body));
  }();
  // Whatever happened, libcurl must let go of this frame.
  libcurl()->multi_remove_handle(multi_, handle_);
  libcurl()->reset(handle_);
  WEFT_TRY(outcome);
  return std::move(transfer.reply);
}

}  // namespace weft::s3
