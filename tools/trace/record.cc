#include "tools/trace/record.h"

#include <algorithm>
#include <bit>
#include <cstring>

#include <fmt/compile.h>
#include <fmt/format.h>

#include "common/cluster/sharing.h"

namespace weft::trace {
namespace {

// Of the character that the text starts with, or 0 if that is not UTF-8.
size_t character_size(std::string_view text) {
  const auto byte = [&](size_t at) { return static_cast<unsigned char>(text[at]); };
  const size_t size = std::countl_one(byte(0));
  if (size == 0) return 1;
  if (size == 1 || size > 4 || size > text.size()) return 0;
  uint32_t code = byte(0) & (0x7fU >> size);
  for (size_t at = 1; at < size; ++at) {
    if ((byte(at) & 0xc0) != 0x80) return 0;
    code = (code << 6) | (byte(at) & 0x3f);
  }
  constexpr std::array<uint32_t, 5> least{0, 0, 0x80, 0x800, 0x10000};
  const bool surrogate = code >= 0xd800 && code < 0xe000;
  return code >= least.at(size) && code <= 0x10ffff && !surrogate ? size : 0;
}

// Without a branch, so that the compiler takes many bytes at a time.
bool is_plain(std::string_view text) {
  uint8_t odd = 0;
  for (const uint8_t c : text) odd |= (c < ' ') | (c >= 0x7f) | (c == '"') | (c == '\\');
  return odd == 0;
}

// Writes into room that the caller has made. A busy mount has a record every few microseconds, and
// a JSON library would take longer than that over each. Inlining turns the keys into constants.
class Line {
 public:
  // For the keys, the numbers and the names of the job and the result.
  static constexpr size_t fixed_room = 1024;
  static constexpr size_t room_per_byte = sizeof R"(\u0000)" + 2;

  explicit Line(char* start) : end_(start) {}

  [[nodiscard]] char* end() const { return end_; }

  void put(std::string_view text) {
    std::memcpy(end_, text.data(), text.size());
    end_ += text.size();
  }

  [[gnu::always_inline]] void number(std::string_view key, std::integral auto value) {
    start(key);
    if (value == 0) return put("0");
    end_ = fmt::format_to(end_, FMT_COMPILE("{}"), value);
  }

  [[gnu::always_inline]] void number_if_any(std::string_view key, uint64_t value) {
    if (value != 0) number(key, value);
  }

  // For a value that needs no escapes.
  void word(std::string_view key, std::string_view value) {
    start(key);
    put("\"");
    put(value);
    put("\"");
  }

  // False if the text was not all UTF-8.
  [[gnu::always_inline]] bool text(std::string_view key, std::string_view value) {
    start(key);
    put("\"");
    bool exact = true;
    if (is_plain(value)) {
      put(value);
    } else {
      exact = put_escaped(value);
    }
    put("\"");
    return exact;
  }

  [[gnu::always_inline]] void name(std::string_view key, std::string_view value) {
    if (text(key, value)) return;
    end_ = fmt::format_to(end_, R"(,"{}_hex":")", key);
    for (const unsigned char byte : value) end_ = fmt::format_to(end_, "{:02x}", byte);
    put("\"");
  }

 private:
  void start(std::string_view key) {
    put(",\"");
    put(key);
    put("\":");
  }

  bool put_escaped(std::string_view text) {
    bool exact = true;
    while (!text.empty()) {
      const size_t size = character_size(text);
      const std::string_view character = text.substr(0, std::max<size_t>(size, 1));
      const auto last = static_cast<unsigned char>(character.back());
      const bool c1_control = size == 2 && character[0] == '\xc2' && last < 0xa0;
      if (size == 0) {
        exact = false;
        put(R"(\ufffd)");
      } else if (last < ' ' || last == 0x7f || c1_control) {
        end_ = fmt::format_to(end_, R"(\u{:04x})", last);
      } else {
        if (last == '"' || last == '\\') put("\\");
        put(character);
      }
      text.remove_prefix(character.size());
    }
    return exact;
  }

  char* end_;
};

// Most records have the job of the one before.
const std::string& job_name(JobId job) {
  thread_local std::pair<JobId, std::string> last{JobId{}, name_of(JobId{})};
  if (last.first != job) last = {job, name_of(job)};
  return last.second;
}

std::string_view result_name(int error) {
  if (error == 0) return "ok";
  const char* name = ::strerrorname_np(error);
  return name == nullptr ? "unknown" : name;
}

void write(const Record& record, Line& line) {
  line.put(record.kind == Record::Kind::call ? R"({"kind":"call")" : R"({"kind":"op")");
  line.number("time_ns", record.time_ns);
  line.number("duration_ns", record.duration.count());
  line.word("job", job_name(record.job));
  line.number("uid", record.uid);
  line.number("tid", record.thread);
  line.text("op", record.op);
  line.name("path", record.path);
  if (!record.to.empty()) line.name("to", record.to);
  line.number("inode", record.inode);
  line.number_if_any("handle", record.handle);
  line.number("offset", record.offset);
  line.number("length", record.length);
  line.number_if_any("bytes", record.bytes);
  line.number_if_any("size", record.size);
  line.number_if_any("flags", record.flags);
  line.number_if_any("mode", record.mode);
  line.text("server", record.server);
  line.number("client_ns", record.split.client.count());
  line.number("network_ns", record.split.network.count());
  line.number("queue_ns", record.split.queue.count());
  line.number("disk_ns", record.split.disk.count());
  line.number("metadata_ns", record.split.metadata.count());
  line.number("errno", record.error);
  line.word("result", result_name(record.error));
  line.put("}");
}

}  // namespace

void append_json_line(const Record& record, std::string& text) {
  const size_t bytes =
      record.op.size() + record.path.size() + record.to.size() + record.server.size();
  const size_t start = text.size();
  text.resize_and_overwrite(start + Line::fixed_room + (bytes * Line::room_per_byte),
                            [&](char* all, size_t /*room*/) {
                              Line line(all + start);
                              write(record, line);
                              return line.end() - all;
                            });
}

std::string dropped_line(uint64_t count) {
  return fmt::format(R"({{"kind":"dropped","count":{}}})", count);
}

}  // namespace weft::trace
