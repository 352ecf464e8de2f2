#pragma once

#include <curl/curl.h>

#include <memory>
#include <span>
#include <string>

#include "common/runtime/result.h"

namespace weft {

struct Libcurl {
  struct FreeList {
    void operator()(curl_slist* list) const;
  };
  using List = std::unique_ptr<curl_slist, FreeList>;

  [[nodiscard]] Result<List> list_of(std::span<const std::string> lines) const;

  template <class Value>
  Status set(CURL* handle, CURLoption option, Value value) const {
    const CURLcode code = setopt(handle, option, value);
    if (code == CURLE_OK) return {};
    return fail(EINVAL, "libcurl refuses option {}: {}", std::to_underlying(option),
                strerror(code));
  }

  decltype(&curl_slist_append) slist_append;
  decltype(&curl_slist_free_all) slist_free_all;
  decltype(&curl_easy_init) init;
  decltype(&curl_easy_reset) reset;
  decltype(&curl_easy_setopt) setopt;
  decltype(&curl_easy_perform) perform;
  decltype(&curl_easy_getinfo) getinfo;
  decltype(&curl_easy_strerror) strerror;
  decltype(&curl_easy_cleanup) cleanup;
  decltype(&curl_multi_init) multi_init;
  decltype(&curl_multi_add_handle) multi_add_handle;
  decltype(&curl_multi_perform) multi_perform;
  decltype(&curl_multi_poll) multi_poll;
  decltype(&curl_multi_wakeup) multi_wakeup;
  decltype(&curl_multi_info_read) multi_info_read;
  decltype(&curl_multi_remove_handle) multi_remove_handle;
  decltype(&curl_multi_cleanup) multi_cleanup;
};

// The first call loads it. Linked, it would add 7 ms to the start of every command.
const Result<Libcurl>& libcurl();

}  // namespace weft
