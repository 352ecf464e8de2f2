#include "tools/checkpoint/manifest.h"

#include <algorithm>
#include <charconv>

#include "common/layout/checksum.h"
#include "common/runtime/printable.h"

namespace weft::checkpoint {
namespace {

constexpr uint64_t format_version = 1;
constexpr std::string_view step_prefix = "step-";

// The end of the text ends a word too.
std::string_view take_until(std::string_view& text, char end) {
  const std::string_view word = text.substr(0, text.find(end));
  text.remove_prefix(std::min(word.size() + 1, text.size()));
  return word;
}

std::optional<uint64_t> number_in(std::string_view word, int base = 10) {
  uint64_t number = 0;
  const char* last = word.data() + word.size();
  const auto [end, error] = std::from_chars(last - word.size(), last, number, base);
  if (error != std::errc() || end != last) return std::nullopt;
  return number;
}

// The reverse of printable().
std::optional<std::string> unescape(std::string_view text) {
  std::string bytes;
  while (text.contains('\\')) {
    bytes += take_until(text, '\\');
    if (text.size() < 3 || text[0] != 'x') return std::nullopt;
    const std::optional<uint64_t> byte = number_in(text.substr(1, 2), 16);
    if (!byte) return std::nullopt;
    bytes += static_cast<char>(*byte);
    text.remove_prefix(3);
  }
  return bytes.append(text);
}

bool stays_inside(std::string_view path) {
  if (path.empty() || path.ends_with('/') || path.contains('\0')) return false;
  while (!path.empty()) {
    const std::string_view name = take_until(path, '/');
    if (name.empty() || name == "." || name == "..") return false;
  }
  return true;
}

std::optional<Entry> entry_in(std::string_view line) {
  const std::string_view kind = take_until(line, ' ');
  const auto sum = number_in(take_until(line, ' '), 16);
  const auto size = number_in(take_until(line, ' '));
  const auto mtime_ns = number_in(take_until(line, ' '));
  const auto inode = number_in(take_until(line, ' '));
  std::optional<std::string> path = unescape(line);
  if ((kind != "f" && kind != "d") || !sum || !size || !mtime_ns || !inode || !path ||
      !stays_inside(*path)) {
    return std::nullopt;
  }
  return Entry{.path = *std::move(path),
               .is_directory = kind == "d",
               .inode = *inode,
               .size = *size,
               .mtime_ns = *mtime_ns,
               .checksum = *sum};
}

std::string last_line_for(std::string_view body) {
  return fmt::format("end {:016x}\n", checksum(body));
}

}  // namespace

uint64_t Manifest::file_count() const {
  return std::ranges::count(entries, false, &Entry::is_directory);
}

uint64_t Manifest::bytes() const {
  uint64_t total = 0;
  for (const Entry& entry : entries) total += entry.size;
  return total;
}

std::string encode(const Manifest& manifest) {
  std::string text =
      fmt::format("weft-checkpoint {}\nstep {}\nnumber {}\ntime {}\ninode {}\nstaging {}\n",
                  format_version, manifest.step, manifest.number, manifest.unix_seconds,
                  manifest.inode, printable(manifest.staging));
  for (const Entry& entry : manifest.entries) {
    text += fmt::format("{} {:016x} {} {} {} {}\n", entry.is_directory ? 'd' : 'f', entry.checksum,
                        entry.size, entry.mtime_ns, entry.inode, printable(entry.path));
  }
  return text + last_line_for(text);
}

Result<Manifest> decode(std::string_view text) {
  std::string_view body = text.substr(0, text.size() - last_line_for("").size());
  if (text.substr(body.size()) != last_line_for(body)) {
    return fail(damaged, "its manifest is cut short or changed");
  }
  const Failure malformed = fail(damaged, "its manifest is malformed");
  const auto version = take_field(body, "weft-checkpoint");
  if (version > format_version) {
    return fail(ENOTSUP, "its manifest has format {}, which needs a newer Weft", *version);
  }
  const auto step = take_field(body, "step");
  const auto number = take_field(body, "number");
  const auto unix_seconds = take_field(body, "time");
  const auto inode = take_field(body, "inode");
  if (!version || !step || !number || !unix_seconds || *unix_seconds > UINT32_MAX || !inode ||
      take_until(body, ' ') != "staging") {
    return malformed;
  }
  std::optional<std::string> staging = unescape(take_until(body, '\n'));
  if (!staging) return malformed;

  Manifest manifest{.step = *step,
                    .number = *number,
                    .unix_seconds = *unix_seconds,
                    .inode = *inode,
                    .staging = *std::move(staging)};
  while (!body.empty()) {
    std::optional<Entry> entry = entry_in(take_until(body, '\n'));
    if (!entry || manifest.entries.size() == max_entries) return malformed;
    manifest.entries.push_back(*std::move(entry));
  }
  if (manifest.file_count() == 0) return malformed;
  return manifest;
}

std::optional<uint64_t> take_field(std::string_view& text, std::string_view key) {
  std::string_view line = take_until(text, '\n');
  if (take_until(line, ' ') != key) return std::nullopt;
  return number_in(line);
}

std::string name_of_step(uint64_t step) { return fmt::format("{}{}", step_prefix, step); }

std::optional<uint64_t> step_named(std::string_view name) {
  if (!name.starts_with(step_prefix)) return std::nullopt;
  const std::optional<uint64_t> step = number_in(name.substr(step_prefix.size()));
  return step && name_of_step(*step) == name ? step : std::nullopt;
}

}  // namespace weft::checkpoint
