#include "tools/sweep/plot.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "tools/bench/page.h"

namespace weft::sweep {
namespace {

// Narrow, so that the text can still be read on a phone.
constexpr double width = 440;
constexpr double margin = 14;
constexpr double left = 54;
constexpr double right = width - margin;
constexpr double inset = 34;  // From the frame to the outermost values of x.
constexpr double area_height = 230;
constexpr double series_shift = 4;  // Keeps equal figures from hiding each other.

struct Font {
  double size;
  std::string_view attributes;

  [[nodiscard]] double line_height() const { return size * 1.35; }
};

constexpr Font title_font{15, R"( font-weight="bold")"};
constexpr Font notice_font{13, R"( font-weight="bold" fill="#9a4d00")"};
constexpr Font plain_font{13, ""};
constexpr Font note_font{12, R"( fill="#555")"};

// Colours that the colour-blind can tell apart, and outlines around the origin for print.
struct Look {
  std::string_view colour;
  std::string_view shape;
  bool filled = true;
};

constexpr std::string_view circle = "m-3.5 0a3.5 3.5 0 1 0 7 0a3.5 3.5 0 1 0-7 0";
constexpr std::string_view square = "m-3-3h6v6h-6z";
constexpr std::string_view triangle = "m0-4l4 7h-8z";
constexpr std::string_view diamond = "m0-4l4 4l-4 4l-4-4z";
constexpr std::array<Look, max_series> looks{{{"#0072b2", circle},
                                              {"#d55e00", square},
                                              {"#009e73", triangle},
                                              {"#cc79a7", diamond},
                                              {"#222222", circle, false},
                                              {"#e69f00", square, false},
                                              {"#56b4e9", triangle, false},
                                              {"#888888", diamond, false}}};

bool continues_character(char byte) { return (static_cast<unsigned char>(byte) & 0xc0) == 0x80; }

// SVG does not wrap text, and the font is the reader's. This allows for a wide one.
double width_of(std::string_view text, const Font& font) {
  double ems = 0;
  for (const char c : text) {
    if (continues_character(c)) continue;
    const auto byte = static_cast<unsigned char>(c);
    const bool wide = byte >= 0xe0 || std::string_view("MWmw@%").contains(c);
    ems += wide ? 1 : (std::isupper(byte) != 0 ? 0.75 : 0.57);
  }
  return ems * font.size * (font.attributes.contains("bold") ? 1.12 : 1);
}

std::vector<std::string> wrap(std::string_view text, const Font& font) {
  std::vector<std::string> lines;
  while (!text.empty()) {
    size_t end = 1;
    while (end < text.size() && width_of(text.substr(0, end + 1), font) <= right - margin) ++end;
    const size_t space = text.rfind(' ', end);
    const bool at_space = end < text.size() && space != std::string_view::npos;
    lines.emplace_back(text.substr(0, at_space ? space : end));
    text.remove_prefix(at_space ? space + 1 : end);
  }
  return lines;
}

// Where each value of x lies, from 0 to 1.
struct Abscissa {
  std::vector<double> places;
  bool numeric = false;
  bool logarithmic = false;

  [[nodiscard]] double least_gap() const {
    std::vector<double> sorted = places;
    std::ranges::sort(sorted);
    double gap = 1;
    for (size_t i = 1; i < sorted.size(); ++i) gap = std::min(gap, sorted[i] - sorted[i - 1]);
    return gap;
  }
};

// Numbers get whichever scale crowds them less, and names stand in their order.
Abscissa abscissa_of(const std::vector<Value>& values) {
  const bool numeric = std::ranges::all_of(values, [](const Value& v) { return !!v.number; });
  const auto scaled = [&](bool logarithmic) {
    Abscissa x{.numeric = numeric, .logarithmic = logarithmic};
    for (const Value& value : values) {
      const double place = numeric ? *value.number : x.places.size();
      x.places.push_back(logarithmic ? std::log(place) : place);
    }
    const auto [least, most] = std::ranges::minmax(x.places);
    for (double& place : x.places) place = most > least ? (place - least) / (most - least) : 0.5;
    return x;
  };
  const bool positive = std::ranges::all_of(values, [](const Value& v) { return v.number > 0; });
  if (positive && scaled(true).least_gap() > scaled(false).least_gap()) return scaled(true);
  return scaled(false);
}

// Round values that enclose the span. A linear scale starts at 0.
std::vector<double> ticks_of(const Plot& plot) {
  const double least = plot.span.min;
  const double most = plot.span.max;

  // 1, 2, 5, 10, 20 and so on, in both directions.
  const auto round_value = [](int index) {
    const double decade = std::floor(index / 3.0);
    return std::array{1, 2, 5}.at(index - (3 * decade)) * std::pow(10, decade);
  };
  const auto index_below = [&](double value) {
    int index = 3 * static_cast<int>(std::floor(std::log10(value)) - 1);
    while (round_value(index + 1) <= value) ++index;
    return index;
  };
  std::vector<double> ticks;
  if (plot.log_scale) {
    const int stride = most / least > 1000 ? 3 : 1;
    auto index = static_cast<int>(stride * std::floor(1.0 * index_below(least) / stride));
    for (; ticks.empty() || ticks.back() <= most; index += stride) {
      ticks.push_back(round_value(index));
    }
  } else {
    const double step = round_value(index_below(most / 7) + 1);
    while (ticks.empty() || ticks.back() <= most) ticks.push_back(ticks.size() * step);
  }
  return ticks;
}

std::string tick_label(double value) {
  if (value >= 1e6) return fmt::format("{:g}M", value / 1e6);
  if (value >= 1e3) return fmt::format("{:g}k", value / 1e3);
  return fmt::format("{:g}", value);
}

// Draws from the top down.
class Drawing {
 public:
  explicit Drawing(const Plot& plot)
      : plot_(plot), x_(abscissa_of(plot.x)), ticks_(ticks_of(plot)) {}

  std::string draw() {
    paragraph(plot_.title, title_font);
    paragraph(plot_.subtitle, plain_font);
    paragraph(plot_.notice, notice_font);
    if (!plot_.legend_title.empty()) legend();
    cursor_ += 6;
    paragraph(plot_.y_title + (plot_.log_scale ? " (log scale)" : ""), plain_font);
    cursor_ += 14 + area_height;
    y_axis();
    for (size_t i = 0; i < plot_.series.size(); ++i) series(i);
    x_axis();
    for (const std::string& note : plot_.notes) paragraph(note, note_font);
    return fmt::format(
        R"(<svg xmlns="http://www.w3.org/2000/svg" width="{0}" height="{1:.0f}" )"
        R"(viewBox="0 0 {0} {1:.0f}" font-family="sans-serif" fill="#222" role="img">)"
        "\n<title>{2}</title>\n"
        R"(<rect width="100%" height="100%" rx="6" fill="#fff"/>)"
        "\n{3}</svg>\n",
        width, cursor_ + margin, bench::escape_html(plot_.title + ": " + plot_.y_title), body_);
  }

 private:
  void text(double x, double y, std::string_view words, const Font& font = plain_font,
            std::string_view anchor = "start") {
    body_ += fmt::format(R"(<text x="{:.1f}" y="{:.1f}" font-size="{}" text-anchor="{}"{}>)", x, y,
                         font.size, anchor, font.attributes);
    body_ += bench::escape_html(words) + "</text>\n";
  }

  void path(std::string_view steps, std::string_view colour, double thickness,
            std::string_view fill = "none") {
    body_ += fmt::format("<path d=\"{}\" stroke=\"{}\" stroke-width=\"{}\" fill=\"{}\"/>\n", steps,
                         colour, thickness, fill);
  }

  void marker(double x, double y, const Look& look) {
    path(fmt::format("M{:.1f} {:.1f}{}", x, y, look.shape), look.colour, 1.2,
         look.filled ? look.colour : "#fff");
  }

  void paragraph(std::string_view words, const Font& font) {
    for (const std::string& line : wrap(words, font)) {
      text(margin, cursor_ += font.line_height(), line, font);
    }
  }

  void legend() {
    constexpr double sample = 22;
    cursor_ += 6 + plain_font.line_height();
    text(margin, cursor_, plot_.legend_title + ":");
    const double indent = margin + width_of(plot_.legend_title, plain_font) + 12;
    double x = indent;
    for (size_t i = 0; i < plot_.series.size(); ++i) {
      const double room = sample + 4 + width_of(plot_.series[i].label, plain_font);
      if (x + room > right) {
        x = indent;
        cursor_ += plain_font.line_height();
      }
      path(fmt::format("M{:.1f} {:.1f}h{}", x, cursor_ - 4, sample), looks.at(i).colour, 1.5);
      marker(x + (sample / 2), cursor_ - 4, looks.at(i));
      text(x + sample + 4, cursor_, plot_.series[i].label);
      x += room + 12;
    }
  }

  [[nodiscard]] double x_of(size_t index) const {
    const double room = x_.numeric ? inset : (right - left) / 2 / x_.places.size();
    return std::lerp(left + room, right - room, x_.places[index]);
  }

  // While the cursor is at the bottom of the area.
  [[nodiscard]] double y_of(double value) const {
    const double share = plot_.log_scale ? std::log(value / ticks_.front()) /
                                               std::log(ticks_.back() / ticks_.front())
                                         : value / ticks_.back();
    return cursor_ - (share * area_height);
  }

  void y_axis() {
    for (const double tick : ticks_) {
      path(fmt::format("M{} {:.1f}H{}", left, y_of(tick), right),
           tick == ticks_.front() ? "#222" : "#e0e0e0", 1);
      text(left - 6, y_of(tick) + 4, tick_label(tick), plain_font, "end");
    }
  }

  [[nodiscard]] std::vector<size_t> left_to_right() const {
    std::vector<size_t> order(x_.places.size());
    for (size_t i = 0; i < order.size(); ++i) order[i] = i;
    std::ranges::sort(order, {}, [this](size_t i) { return x_.places[i]; });
    return order;
  }

  // Labels that would collide go on a second row, or else are left out.
  void x_axis() {
    std::array<double, 2> taken{};
    for (const size_t i : left_to_right()) {
      path(fmt::format("M{:.1f} {:.1f}v5", x_of(i), cursor_), "#222", 1);
      const double half = (width_of(plot_.x[i].label, plain_font) / 2) + 2;
      const double x = std::min(x_of(i), width - half);
      const size_t row = x - half >= taken[0] ? 0 : 1;
      if (x - half < taken.at(row)) continue;
      taken.at(row) = x + half;
      text(x, cursor_ + ((row + 1) * plain_font.line_height()), plot_.x[i].label, plain_font,
           "middle");
    }
    cursor_ += (taken[1] > 0 ? 3 : 2) * plain_font.line_height();
    text((left + right) / 2, cursor_, plot_.x_title + (x_.logarithmic ? " (log scale)" : ""),
         plain_font, "middle");
    cursor_ += 8;
  }

  // A line joins numbers only, and breaks where a point has no result.
  void series(size_t index) {
    const Look& look = looks.at(index);
    const auto& marks = plot_.series[index].marks;
    const double shift = (index - ((plot_.series.size() - 1) / 2.0)) * series_shift;
    std::string line;
    bool joined = false;
    for (const size_t i : left_to_right()) {
      if (marks[i]) {
        line += fmt::format("{}{:.1f} {:.1f}", joined ? 'L' : 'M', x_of(i) + shift,
                            y_of(marks[i]->median));
      }
      joined = marks[i].has_value();
    }
    if (x_.numeric) path(line, look.colour, 1.5);
    for (size_t i = 0; i < marks.size(); ++i) {
      if (!marks[i]) continue;
      const double x = x_of(i) + (x_.numeric ? shift : 2 * shift);
      path(fmt::format("M{:.1f} {:.1f}h-3h6h-3V{:.1f}h-3h6", x, y_of(marks[i]->min),
                       y_of(marks[i]->max)),
           look.colour, 1.2);
      marker(x, y_of(marks[i]->median), look);
    }
  }

  const Plot& plot_;
  Abscissa x_;
  std::vector<double> ticks_;
  std::string body_;
  double cursor_ = 6;
};

}  // namespace

std::string as_svg(const Plot& plot) { return Drawing(plot).draw(); }

}  // namespace weft::sweep
