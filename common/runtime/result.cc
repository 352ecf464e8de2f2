#include "common/runtime/result.h"

#include <cstdio>
#include <cstdlib>
#include <system_error>

namespace weft {

std::string Error::message() const {
  return cause.empty() ? std::generic_category().message(code) : cause;
}

void Error::raise() const { throw std::system_error(code, std::generic_category(), cause); }

Failure fail_errno(std::string_view what) {
  const int code = errno;
  return fail(code, "{}: {}", what, std::generic_category().message(code));
}

void assertion_failed(const char* condition, std::source_location where) {
  fmt::print(stderr, "{}:{}: broken invariant: {}\n", where.file_name(), where.line(), condition);
  std::abort();
}

}  // namespace weft
