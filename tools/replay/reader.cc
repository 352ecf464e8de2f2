#include "tools/replay/reader.h"

#include <fcntl.h>
#include <linux/fuse.h>

#include <algorithm>
#include <charconv>
#include <climits>
#include <cstring>
#include <ranges>

#include "common/runtime/printable.h"
#include "tools/paths/within.h"
#include "tools/replay/fields.h"

namespace weft::replay {
namespace {

constexpr uint64_t most_offset = INT64_MAX;
constexpr uint64_t most_time_ns = INT64_MAX / 2;  // So that a time and a duration can be added.
constexpr int most_errno = 4095;

// Short enough for a message.
std::string shown(std::string_view text) { return printable(text.substr(0, 80)); }

Result<Op> op_named(std::string_view name) {
  if (name.empty()) return fail(EINVAL, R"(has no "op")");
  if (name == "stat") return Op::getattr;
  if (name == "close") return Op::release;
  if (name == "truncate") return Op::setattr;
  const auto* found = std::ranges::find(op_names, name);
  if (found == op_names.end()) return fail(EINVAL, R"("{}" is not an operation)", shown(name));
  return static_cast<Op>(found - op_names.begin());
}

Result<int> error_in(const Fields& fields) {
  if (fields.has("errno")) return fields.number("errno", most_errno);
  WEFT_ASSIGN(const std::string_view name, fields.text("result"));
  if (name.empty()) return 0;
  for (int error = 0; error <= EHWPOISON; ++error) {
    if (name == result_name(error)) return error;
  }
  return fail(EINVAL, R"("result" must be "ok" or a name such as "ENOENT", not "{}")", shown(name));
}

// A name that is not UTF-8 stands whole under another key, in hexadecimal.
Result<std::string> name_in(const Fields& fields, std::string_view key, std::string_view hex_key) {
  WEFT_ASSIGN(const std::string_view plain, fields.text(key));
  WEFT_ASSIGN(std::string_view hex, fields.text(hex_key));
  std::string name(hex.empty() ? plain : "");
  for (; !hex.empty(); hex.remove_prefix(2)) {
    uint8_t byte = 0;
    if (hex.size() < 2 ||
        std::from_chars(hex.begin(), hex.begin() + 2, byte, 16).ptr != hex.begin() + 2) {
      return fail(EINVAL, R"("{}" must be pairs of hexadecimal digits)", hex_key);
    }
    name += static_cast<char>(byte);
  }
  if (name.contains('\0')) return fail(EINVAL, R"("{}" has a zero byte)", key);
  return name;
}

Result<std::string> made_relative(std::string_view path) {
  if (path.empty()) return "";
  std::string relative;
  for (const auto part : std::views::split(path, '/')) {
    const std::string_view name(part);
    if (name.empty() || name == ".") continue;
    if (name == "..") return fail(EINVAL, R"(the path "{}" has "..")", shown(path));
    if (!relative.empty()) relative += '/';
    relative += name;
  }
  if (lies_within(relative, wings)) return fail(EINVAL, "the name /{} is reserved", wings);
  return relative.empty() ? "." : relative;
}

Status read_numbers(const Fields& fields, Step& step) {
  WEFT_ASSIGN(step.error, error_in(fields));
  WEFT_ASSIGN(step.flags, fields.number("flags", UINT32_MAX));
  WEFT_ASSIGN(step.mode, fields.number("mode", UINT32_MAX));
  WEFT_ASSIGN(step.thread, fields.number("tid", UINT64_MAX));
  WEFT_ASSIGN(step.inode, fields.number("inode", UINT64_MAX));
  WEFT_ASSIGN(step.handle, fields.number("handle", UINT64_MAX));
  WEFT_ASSIGN(step.size, fields.number("size", most_offset));
  // Elsewhere an offset may be any cookie.
  const bool ranged = is_any(step.op, Op::read, Op::write, Op::fallocate) && step.error == 0;
  WEFT_ASSIGN(step.offset, fields.number("offset", ranged ? most_offset : UINT64_MAX));
  const uint64_t room = ranged ? most_offset - step.offset : UINT64_MAX;
  WEFT_ASSIGN(step.length, fields.number("length", room));
  WEFT_ASSIGN(step.bytes, fields.number("bytes", fields.has("length") ? step.length : room));
  WEFT_ASSIGN(const uint64_t time_ns, fields.number("time_ns", most_time_ns));
  WEFT_ASSIGN(const uint64_t duration_ns, fields.number("duration_ns", most_time_ns));
  if (fields.has("time_ns")) step.time = Duration(time_ns);
  if (fields.has("duration_ns")) step.duration = Duration(duration_ns);
  return {};
}

// `weft trace` leaves out what is 0, and a person leaves out what goes without saying.
Status fill_in_by_hand(const Fields& fields, std::string_view op_name, Step& step) {
  if (is_any(step.op, Op::read, Op::write, Op::fallocate)) {
    if (!fields.has("length") && !fields.has("bytes")) {
      return fail(EINVAL, R"({} needs a "length")", op_name);
    }
    if (!fields.has("length")) step.length = step.bytes;
    if (!fields.has("bytes")) step.bytes = step.length;
  }
  if (op_name == "truncate") step.flags = FATTR_SIZE;
  if (step.op == Op::setattr && step.flags == 0) {
    step.flags = (fields.has("size") ? FATTR_SIZE : 0) | (fields.has("mode") ? FATTR_MODE : 0);
  }
  if (step.op == Op::create && !fields.has("flags")) step.flags = O_RDWR;

  const bool has_file =
      !step.path.empty() || (!goes_by_name(step.op) && (step.handle != 0 || step.inode != 0));
  if (!has_file && step.op != Op::statfs && !is_opaque(step.op)) {
    return fail(EINVAL, R"({} needs a "path")", op_name);
  }
  if ((has_two_paths(step.op) || step.op == Op::symlink || names_xattr(step.op)) &&
      step.to.empty()) {
    return fail(EINVAL, R"({} needs a "to")", op_name);
  }
  return {};
}

Result<Step> step_in(const Fields& fields) {
  Step step;
  WEFT_ASSIGN(const std::string_view op_name, fields.text("op"));
  WEFT_ASSIGN(step.op, op_named(op_name));
  WEFT_TRY(read_numbers(fields, step));
  WEFT_ASSIGN(const std::string path, name_in(fields, "path", "path_hex"));
  WEFT_ASSIGN(step.path, made_relative(path));
  WEFT_ASSIGN(step.to, name_in(fields, "to", "to_hex"));
  if (has_two_paths(step.op)) {
    WEFT_ASSIGN(step.to, made_relative(step.to));
  }
  step.recorded = fields.has("client_ns");
  if (!step.recorded) WEFT_TRY(fill_in_by_hand(fields, op_name, step));
  return step;
}

// Gives the count of dropped records that the line tells of.
Result<uint64_t> read_line(std::string_view line, uint64_t number,
                           const std::function<Status(Step)>& take) {
  if (line.starts_with("\xef\xbb\xbf")) line.remove_prefix(3);
  if (line.find_first_not_of(" \t\r") == std::string_view::npos) return 0;
  WEFT_ASSIGN(const Fields fields, Fields::parse(line));
  WEFT_ASSIGN(const std::string_view kind, fields.text("kind"));
  if (kind == "dropped") return fields.number("count", most_offset);
  if (kind == "call") return 0;
  if (!kind.empty() && kind != "op") {
    return fail(EINVAL, R"("kind" must be "op", "call" or "dropped", not "{}")", shown(kind));
  }
  WEFT_ASSIGN(Step step, step_in(fields));
  step.line = number;
  WEFT_TRY(take(std::move(step)));
  return 0;
}

}  // namespace

Result<uint64_t> read_trace(std::istream& input, const std::function<Status(Step)>& take) {
  std::string buffer(longest_line + 1, '\0');
  uint64_t dropped = 0;
  for (uint64_t number = 1; !input.eof(); ++number) {
    input.getline(buffer.data(), std::ssize(buffer));
    if (input.bad()) return fail_errno(fmt::format("line {}", number));
    if (input.fail() && !input.eof()) {
      return fail(EINVAL, "line {}: is longer than {} bytes", number, longest_line);
    }
    const size_t length = input.gcount() - (input.eof() ? 0 : 1);
    const Result<uint64_t> lost = read_line({buffer.data(), length}, number, take);
    if (!lost) return fail(lost.error().code, "line {}: {}", number, lost.error().message());
    dropped += *lost;
  }
  return dropped;
}

std::string result_name(int error) {
  if (error == 0) return "ok";
  const char* name = ::strerrorname_np(error);
  return name != nullptr ? name : fmt::format("errno {}", error);
}

}  // namespace weft::replay
