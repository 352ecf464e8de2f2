#include "tools/top/page.h"

#include <algorithm>
#include <ctime>

#include <fmt/chrono.h>

#include "common/runtime/printable.h"
#include "tools/top/label.h"

namespace weft::top {
namespace {

constexpr size_t whole_page_width = 200;
constexpr size_t summary_lines = 2;
constexpr size_t state_width = 8;

// Figures give way until names have this much room.
constexpr size_t least_name_width = 20;

constexpr std::string_view key_line =
    "q quit  a all  j job  c client  s server  h shard  <> sort  r reverse  Up Down";

double total(const Frame& frame, View view, Figure figure) {
  double sum = 0;
  for (const Row& row : frame[view]) sum += row[figure].value_or(0);
  return sum;
}

std::string totals_line(const Frame& frame) {
  const auto text = [&frame](View view, Figure figure) {
    return text_of(figure, total(frame, view, figure));
  };
  return fmt::format("{:%T}  read {}/s  write {}/s  metadata {}/s  cluster {}",
                     fmt::localtime(static_cast<std::time_t>(frame.unix_seconds)),
                     text(View::server, Figure::read_rate), text(View::server, Figure::write_rate),
                     text(View::shard, Figure::operation_rate), printable(frame.cluster));
}

std::string silence_line(const Frame& frame) {
  std::string line;
  const auto add = [&line](const std::string& who) {
    line += (line.empty() ? "No answer from " : ", ") + who;
  };
  const auto clients = std::ranges::count(frame[View::client], State::silent, &Row::state);
  if (clients > 0) add(fmt::format("{} of {} clients", clients, frame[View::client].size()));
  for (const std::string& service : frame.unanswered) add(service);
  return line;
}

// One view's columns, within a width.
class Table {
 public:
  // The title may say which rows these are.
  Table(View view, const Choice& choice, std::string title, std::span<const Row* const> rows,
        size_t width)
      : choice_(choice),
        title_(std::move(title)),
        rows_(rows),
        has_state_(view != View::job),
        figures_(figures_of(view)),
        name_width_(std::max(title_.size(), least_name_width)) {
    names_.reserve(rows.size());
    for (const Row* row : rows) {
      name_width_ = std::max(name_width_, names_.emplace_back(row->name).width());
    }
    while (!figures_.empty() && least_name_width + beside_name() > width) {
      figures_ = figures_.first(figures_.size() - 1);
    }
    if (figures_.empty() && width <= 2 * beside_name()) has_state_ = false;
    name_width_ = std::min(name_width_, width - beside_name());
  }

  void add_to(std::vector<Line>& lines) const {
    lines.push_back({.text = heading(), .heading = true});
    for (size_t i = 0; i < rows_.size(); ++i) lines.push_back({.text = line(*rows_[i], names_[i])});
  }

 private:
  [[nodiscard]] size_t beside_name() const {
    return (has_state_ ? state_width + 1 : 0) + (figures_.size() * (figure_width + 1));
  }

  [[nodiscard]] std::string heading() const {
    std::string text = Label(title_).fitted(name_width_);
    if (has_state_) text += fmt::format(" {:<{}}", "STATE", state_width);
    for (const Figure figure : figures_) {
      const char* mark = choice_.reversed ? "^" : "*";
      text += fmt::format(
          "{:>{}}", fmt::format("{}{}", choice_.sort == figure ? mark : "", heading_of(figure)),
          figure_width + 1);
    }
    return text;
  }

  [[nodiscard]] std::string line(const Row& row, const Label& name) const {
    std::string text = name.fitted(name_width_);
    if (has_state_) text += fmt::format(" {:<{}}", name_of(row.state), state_width);
    for (const Figure figure : figures_) {
      text += fmt::format(" {:>{}}", text_of(figure, row[figure]), figure_width);
    }
    return text;
  }

  const Choice& choice_;
  std::string title_;
  std::span<const Row* const> rows_;
  std::vector<Label> names_;
  bool has_state_;
  std::span<const Figure> figures_;
  size_t name_width_;
};

void add_view(const Frame& frame, View view, const Choice& choice, Window room,
              std::vector<Line>& lines) {
  const std::vector<const Row*> rows = sorted_rows(frame, view, choice);
  const size_t shown = std::min(rows.size(), room.rows);
  const size_t first = choice.view ? std::min(choice.first_row, rows.size() - shown) : 0;
  std::string title(name_of(view));
  for (char& letter : title) letter = static_cast<char>(std::toupper(letter));
  if (shown < rows.size()) {
    title += shown == 0 ? fmt::format(" ({})", rows.size())
                        : fmt::format(" {}-{}/{}", first + 1, first + shown, rows.size());
  }
  Table(view, choice, title, std::span(rows).subspan(first, shown), room.columns).add_to(lines);
}

// Deals the room a row at a time, so that a short view leaves its share to the long ones.
std::array<size_t, views.size()> share_rows(const Frame& frame, size_t room) {
  std::array<size_t, views.size()> shares{};
  for (size_t before = SIZE_MAX; room > 0 && std::exchange(before, room) != room;) {
    for (const View view : views) {
      size_t& share = shares.at(std::to_underlying(view));
      if (room == 0 || share == frame[view].size()) continue;
      ++share;
      --room;
    }
  }
  return shares;
}

size_t less(size_t all, size_t taken) { return all - std::min(all, taken); }

}  // namespace

size_t rows_in(Window window) { return less(window.rows, summary_lines + 2); }

std::vector<Line> whole_page(const Frame& frame, const Choice& choice) {
  std::vector<Line> lines{{.text = totals_line(frame)}};
  if (std::string silence = silence_line(frame); !silence.empty()) {
    lines.push_back({.text = std::move(silence)});
  }
  for (const View view : views) {
    if (!choice.shows(view)) continue;
    add_view(frame, view, choice, {.columns = whole_page_width, .rows = SIZE_MAX}, lines);
    lines.emplace_back();
  }
  return lines;
}

std::vector<Line> fitted_page(const Frame& frame, const Choice& choice, Window window) {
  const auto clipped = [window](std::string_view text) {
    return Line{.text = std::string(text.substr(0, window.columns))};
  };
  std::vector<Line> lines{clipped(totals_line(frame)), clipped(silence_line(frame))};
  if (choice.view) {
    add_view(frame, *choice.view, choice, {.columns = window.columns, .rows = rows_in(window)},
             lines);
  } else {
    const auto shares = share_rows(frame, less(rows_in(window), views.size() - 1));
    for (const View view : views) {
      const size_t rows = shares.at(std::to_underlying(view));
      add_view(frame, view, choice, {.columns = window.columns, .rows = rows}, lines);
    }
  }
  lines.resize(window.rows);
  if (window.rows > 1) lines.back() = clipped(key_line);
  return lines;
}

}  // namespace weft::top
