#pragma once

#include <string>
#include <string_view>
#include <vector>

// What the reports of `weft bench` and `weft sweep` are made of.
namespace weft::bench {

using Row = std::vector<std::string>;

// With at least three digits.
std::string figure(double value);

// As `printable`, but for text that is only read and never typed again, so backslashes stay. It is
// also valid in XML.
std::string legible(std::string_view text);

// Any bytes, as the text of an element or an attribute in HTML or SVG.
std::string escape_html(std::string_view text);

// The first row is the head. `alignment` has a '<' or a '>' for each column.
std::string html_table(std::string_view alignment, const std::vector<Row>& rows);

// Pairs of a name and a text, which may be long.
std::string html_facts(const std::vector<Row>& rows);

// A whole page, which loads nothing. The title is text, and the body is HTML.
std::string html_page(std::string_view title, std::string_view body);

}  // namespace weft::bench
