#pragma once

#include <cerrno>
#include <expected>
#include <source_location>
#include <string>
#include <string_view>
#include <utility>

#include <fmt/core.h>

namespace weft {

// An errno for programs and a cause for people. Routine refusals, such as ENOENT, have no cause.
struct Error {
  int code = EIO;
  std::string cause;

  // The cause, or the errno's own text where there is none.
  [[nodiscard]] std::string message() const;
  [[noreturn]] void raise() const;
};

template <class T>
class [[nodiscard]] Result : public std::expected<T, Error> {
 public:
  using std::expected<T, Error>::expected;

  [[nodiscard]] bool failed_with(int code) const {
    return !this->has_value() && this->error().code == code;
  }

  // For results that cannot be failures, and for tests. Unlike the standard's, it tells the cause.
  template <class Self>
  decltype(auto) value(this Self&& self) {
    if (!self.has_value()) self.error().raise();
    return std::forward<Self>(self).std::template expected<T, Error>::value();
  }
};

using Status = Result<void>;
using Failure = std::unexpected<Error>;

inline Failure fail(Error error) { return Failure(std::move(error)); }
inline Failure fail(int code) { return fail(Error{.code = code, .cause = {}}); }

template <class... Args>
Failure fail(int code, fmt::format_string<Args...> cause, Args&&... args) {
  return fail(Error{.code = code, .cause = fmt::format(cause, std::forward<Args>(args)...)});
}

// The failure of the system call just made, as "<what>: <errno's text>".
Failure fail_errno(std::string_view what);

[[noreturn]] void assertion_failed(const char* condition,
                                   std::source_location where = std::source_location::current());

}  // namespace weft

// For our own bugs, never for a peer's or a user's input. It stays on in release builds.
#define WEFT_ASSERT(condition) ((condition) ? void() : ::weft::assertion_failed(#condition))

// WEFT_TRY returns a result's error to the caller; WEFT_ASSIGN also unwraps its value.
#define WEFT_TRY(...) WEFT_TRY_WITH(return, __VA_ARGS__)
#define WEFT_CO_TRY(...) WEFT_TRY_WITH(co_return, __VA_ARGS__)
#define WEFT_ASSIGN(target, ...) WEFT_ASSIGN_WITH(return, WEFT_UNIQUE, target, __VA_ARGS__)
#define WEFT_CO_ASSIGN(target, ...) WEFT_ASSIGN_WITH(co_return, WEFT_UNIQUE, target, __VA_ARGS__)

// NOLINTBEGIN(bugprone-macro-parentheses): the arguments are keywords and declarations.
#define WEFT_TRY_WITH(leave, ...)                        \
  do {                                                   \
    if (auto weft_tried = (__VA_ARGS__); !weft_tried) {  \
      leave ::weft::fail(std::move(weft_tried).error()); \
    }                                                    \
  } while (false)
#define WEFT_ASSIGN_WITH(leave, name, target, ...) \
  auto name = (__VA_ARGS__);                       \
  if (!name) {                                     \
    leave ::weft::fail(std::move(name).error());   \
  }                                                \
  target = *std::move(name)
// NOLINTEND(bugprone-macro-parentheses)
#define WEFT_UNIQUE WEFT_JOIN(weft_result_, __COUNTER__)
#define WEFT_JOIN(a, b) WEFT_JOIN_EXPANDED(a, b)
#define WEFT_JOIN_EXPANDED(a, b) a##b
