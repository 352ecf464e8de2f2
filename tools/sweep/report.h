#pragma once

#include <string>

#include "tools/sweep/results.h"

// A sweep's results for people: in the terminal, and as a page with plots.
namespace weft::sweep {

void print_report(const Results& results);

std::vector<std::string> svg_plots(const Results& results);
std::string as_html(const Results& results, const std::vector<std::string>& plots);

}  // namespace weft::sweep
