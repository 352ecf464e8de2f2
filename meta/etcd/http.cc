#include "meta/etcd/http.h"

#include <array>

#include "common/runtime/units.h"

namespace weft::etcd {
namespace {

constexpr size_t max_response_size = 4 * mib;

size_t append(const char* bytes, size_t /*one*/, size_t size, void* to) {
  auto& body = *static_cast<std::string*>(to);
  if (body.size() + size > max_response_size) return 0;
  body.append(bytes, size);
  return size;
}

template <class Value>
Status set(CURL* handle, CURLoption option, Value value) {
  return libcurl()->set(handle, option, value);
}

}  // namespace

Result<std::unique_ptr<Http>> Http::create(const Tls& tls) {
  WEFT_TRY(libcurl());
  CURL* handle = libcurl()->init();
  if (handle == nullptr) return fail(ENOMEM, "cannot start libcurl");
  std::unique_ptr<Http> http(new Http(handle));

  // With the last, a member that knows of no leader says so at once.
  const std::array<std::string, 3> headers{"Content-Type: application/json",
                                           "Expect:", "Grpc-Metadata-hasleader: true"};
  WEFT_ASSIGN(http->headers_, libcurl()->list_of(headers));

  WEFT_TRY(set(handle, CURLOPT_NOSIGNAL, 1L));
  WEFT_TRY(set(handle, CURLOPT_PROXY, ""));  // The environment's is for the Internet.
  WEFT_TRY(set(handle, CURLOPT_HTTP_VERSION, long{CURL_HTTP_VERSION_1_1}));
  WEFT_TRY(set(handle, CURLOPT_HTTPHEADER, http->headers_.get()));
  WEFT_TRY(set(handle, CURLOPT_WRITEFUNCTION, &append));
  if (!tls.ca.empty()) {
    WEFT_TRY(set(handle, CURLOPT_CAINFO, tls.ca.c_str()));
    WEFT_TRY(set(handle, CURLOPT_CAPATH, nullptr));  // Or the machine's would count as well.
  }
  if (!tls.cert.empty()) {
    WEFT_TRY(set(handle, CURLOPT_SSLCERT, tls.cert.c_str()));
    WEFT_TRY(set(handle, CURLOPT_SSLKEY, tls.key.c_str()));
    WEFT_TRY(set(handle, CURLOPT_KEYPASSWD, ""));  // Or OpenSSL would ask at the terminal.
  }
  return http;
}

Http::~Http() { libcurl()->cleanup(handle_); }

Result<Http::Response> Http::post(const std::string& url, const std::string& body,
                                  Duration timeout) {
  Response response;
  std::array<char, CURL_ERROR_SIZE> detail{};
  WEFT_TRY(set(handle_, CURLOPT_URL, url.c_str()));
  WEFT_TRY(set(handle_, CURLOPT_POSTFIELDS, body.c_str()));
  WEFT_TRY(set(handle_, CURLOPT_TIMEOUT_MS, long{timeout / 1ms}));
  WEFT_TRY(set(handle_, CURLOPT_WRITEDATA, &response.body));
  WEFT_TRY(set(handle_, CURLOPT_ERRORBUFFER, detail.data()));
  const CURLcode code = libcurl()->perform(handle_);
  WEFT_TRY(set(handle_, CURLOPT_ERRORBUFFER, nullptr));

  switch (code) {
    case CURLE_OK:
      break;
    case CURLE_OPERATION_TIMEDOUT:
      return fail(ETIMEDOUT, "no answer in {:g} s", in_seconds(timeout));
    case CURLE_COULDNT_CONNECT:
      return fail(ECONNREFUSED, "cannot connect");
    case CURLE_WRITE_ERROR:
      return fail(EMSGSIZE, "the reply is too large");
    default:
      return fail(EIO, "{}", detail[0] != '\0' ? detail.data() : libcurl()->strerror(code));
  }
  long status = 0;
  libcurl()->getinfo(handle_, CURLINFO_RESPONSE_CODE, &status);
  response.status = static_cast<int>(status);
  return response;
}

}  // namespace weft::etcd
