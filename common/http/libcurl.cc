#include "common/http/libcurl.h"

#include <dlfcn.h>

namespace weft {
namespace {

Result<Libcurl> load() {
  void* library = ::dlopen("libcurl.so.4", RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr) {
    return fail(ELIBACC, "cannot load libcurl ({}), which etcd and S3 need; install libcurl4",
                ::dlerror());
  }
  const char* missing = nullptr;
  const auto find = [&]<class Function>(Function& function, const char* name) {
    function = reinterpret_cast<Function>(::dlsym(library, name));
    if (function == nullptr) missing = name;
  };
  decltype(&curl_global_init) global_init = nullptr;
  find(global_init, "curl_global_init");
  Libcurl calls{};
  find(calls.slist_append, "curl_slist_append");
  find(calls.slist_free_all, "curl_slist_free_all");
  find(calls.init, "curl_easy_init");
  find(calls.reset, "curl_easy_reset");
  find(calls.setopt, "curl_easy_setopt");
  find(calls.perform, "curl_easy_perform");
  find(calls.getinfo, "curl_easy_getinfo");
  find(calls.strerror, "curl_easy_strerror");
  find(calls.cleanup, "curl_easy_cleanup");
  find(calls.multi_init, "curl_multi_init");
  find(calls.multi_add_handle, "curl_multi_add_handle");
  find(calls.multi_perform, "curl_multi_perform");
  find(calls.multi_poll, "curl_multi_poll");
  find(calls.multi_wakeup, "curl_multi_wakeup");
  find(calls.multi_info_read, "curl_multi_info_read");
  find(calls.multi_remove_handle, "curl_multi_remove_handle");
  find(calls.multi_cleanup, "curl_multi_cleanup");
  if (missing != nullptr) return fail(ELIBBAD, "libcurl is incomplete: it has no {}", missing);
  if (const CURLcode code = global_init(CURL_GLOBAL_DEFAULT); code != CURLE_OK) {
    return fail(ELIBBAD, "cannot start libcurl: {}", calls.strerror(code));
  }
  return calls;
}

}  // namespace

const Result<Libcurl>& libcurl() {
  static const Result<Libcurl> loaded = load();
  return loaded;
}

void Libcurl::FreeList::operator()(curl_slist* list) const { libcurl()->slist_free_all(list); }

Result<Libcurl::List> Libcurl::list_of(std::span<const std::string> lines) const {
  List list;
  for (const std::string& line : lines) {
    curl_slist* first = slist_append(list.get(), line.c_str());
    if (first == nullptr) return fail(ENOMEM);
    if (!list) list.reset(first);
  }
  return list;
}

}  // namespace weft
