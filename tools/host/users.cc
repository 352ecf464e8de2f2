#include "tools/host/users.h"

#include <pwd.h>

#include "common/config/quantity.h"

namespace weft {

Result<uint32_t> parse_user(const std::string& text) {
  if (const passwd* user = ::getpwnam(text.c_str())) return user->pw_uid;
  const Result<int64_t> uid = parse_integer(text, 0, UINT32_MAX - 1);
  if (!uid) return fail(EINVAL, R"("{}" is neither a user of this machine nor a uid)", text);
  return static_cast<uint32_t>(*uid);
}

std::optional<std::string> name_of_user(uint32_t uid) {
  const passwd* user = ::getpwuid(uid);
  return user == nullptr ? std::nullopt : std::optional<std::string>(user->pw_name);
}

}  // namespace weft
