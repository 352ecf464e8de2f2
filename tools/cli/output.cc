#include "tools/cli/output.h"

#include <algorithm>
#include <cctype>
#include <cstdio>

namespace weft::cli {

void print_line(std::string_view line) {
  std::fwrite(line.data(), 1, line.size(), stdout);
  std::fputc('\n', stdout);
}

void warn(std::string_view message) {
  std::fflush(stdout);
  std::fputs(fmt::format("weft: {}\n", message).c_str(), stderr);
}

void print_table(std::string_view alignment, const std::vector<std::vector<std::string>>& rows) {
  std::vector<size_t> widths(alignment.size());
  for (const auto& row : rows) {
    for (size_t i = 0; i < row.size(); ++i) widths.at(i) = std::max(widths.at(i), row[i].size());
  }
  for (const auto& row : rows) {
    std::string line;
    for (size_t i = 0; i < row.size(); ++i) {
      const std::string padding(widths[i] - row[i].size(), ' ');
      line += (alignment[i] == '<' ? row[i] + padding : padding + row[i]) + "  ";
    }
    print_line(line.erase(line.find_last_not_of(' ') + 1));
  }
}

std::string shell_word(std::string_view word) {
  const auto plain = [](unsigned char c) {
    return std::isalnum(c) != 0 || std::string_view("/._-+:,@").contains(static_cast<char>(c));
  };
  if (!word.empty() && std::ranges::all_of(word, plain)) return std::string(word);
  std::string result = "'";
  for (const char c : word) result += c == '\'' ? R"('\'')" : std::string(1, c);
  return result + "'";
}

}  // namespace weft::cli
