#include "tools/bench/page.h"

#include <fmt/format.h>

#include "common/runtime/printable.h"

namespace weft::bench {
namespace {

constexpr std::string_view style = R"(
body { background: #fff; color: #222; font: 15px/1.4 system-ui, sans-serif }
body { margin: 2em auto; max-width: 78em; padding: 0 1em }
h1 { font-size: 1.6em; line-height: 1.2 }
h1, p, li, dd, figure { overflow-wrap: anywhere }
p { max-width: 50em }
.notice { background: #fff4d6; border-left: 4px solid #b36b00; padding: .5em .8em }
.table { overflow-x: auto }
table { border-collapse: collapse; font-variant-numeric: tabular-nums; white-space: nowrap }
td, th { border-bottom: 1px solid #ddd; padding: .25em .6em; text-align: left }
.right { text-align: right }
dl { display: grid; gap: .2em 1.5em; grid-template-columns: max-content 1fr }
dt { color: #555 } dd { margin: 0 }
figure { display: inline-block; margin: 0 2em 1.5em 0; vertical-align: top; width: min(100%, 36em) }
svg { display: block; width: 100% } svg[viewBox] { height: auto; max-width: 32em }
.label { align-items: end; display: flex; font-size: 13px; gap: 1em; margin-top: .5em }
.label b { margin-left: auto; white-space: nowrap }
)";

void replace_all(std::string& text, std::string_view from, std::string_view to) {
  for (size_t at = 0; (at = text.find(from, at)) != std::string::npos; at += to.size()) {
    text.replace(at, from.size(), to);
  }
}

}  // namespace

std::string figure(double value) {
  if (value > 0 && value < 1) return fmt::format("{:#.3g}", value);
  return fmt::format("{:.{}f}", value, value >= 100 ? 0 : (value >= 10 ? 1 : 2));
}

std::string legible(std::string_view text) {
  std::string result = printable(text);
  replace_all(result, R"(\x5c)", R"(\)");
  replace_all(result, "\xef\xbf\xbe", R"(\ufffe)");
  replace_all(result, "\xef\xbf\xbf", R"(\uffff)");
  return result;
}

std::string escape_html(std::string_view text) {
  std::string escaped;
  for (const char c : legible(text)) {
    if (std::string_view("<>&\"'").contains(c)) {
      escaped += fmt::format("&#{};", static_cast<int>(c));
    } else {
      escaped += c;
    }
  }
  return escaped;
}

std::string html_table(std::string_view alignment, const std::vector<Row>& rows) {
  std::string html = "<div class=\"table\"><table>\n";
  for (const Row& row : rows) {
    html += "<tr>";
    for (size_t i = 0; i < row.size(); ++i) {
      html += fmt::format("<{0}{1}>{2}</{0}>", &row == rows.data() ? "th" : "td",
                          alignment.at(i) == '>' ? R"( class="right")" : "", escape_html(row[i]));
    }
    html += "</tr>\n";
  }
  return html + "</table></div>\n";
}

std::string html_facts(const std::vector<Row>& rows) {
  std::string html = "<dl>\n";
  for (const Row& row : rows) {
    html += fmt::format("<dt>{}</dt><dd>{}</dd>\n", escape_html(row.at(0)), escape_html(row.at(1)));
  }
  return html + "</dl>\n";
}

std::string html_page(std::string_view title, std::string_view body) {
  return fmt::format(R"(<!DOCTYPE html>
<html lang="en"><head><meta charset="utf-8"><title>{0}</title>
<meta name="viewport" content="width=device-width"><style>{1}</style></head><body><h1>{0}</h1>
{2}</body></html>
)",
                     escape_html(title), style, body);
}

}  // namespace weft::bench
