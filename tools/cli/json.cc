#include "tools/cli/json.h"

#include <nlohmann/json.hpp>

#include "tools/cli/output.h"

namespace weft::cli {
namespace {

using Document = nlohmann::ordered_json;

struct Converter {
  Document operator()(const auto& scalar) const { return scalar; }

  Document operator()(const Json::Array& array) const {
    Document result = Document::array();
    for (const Json& element : array) result.push_back(std::visit(*this, element.value()));
    return result;
  }

  Document operator()(const Json::Object& object) const {
    Document result = Document::object();
    for (const auto& [key, member] : object) result[key] = std::visit(*this, member.value());
    return result;
  }
};

}  // namespace

Json::Json(Array value) : value_(std::move(value)) {}
Json::Json(Object value) : value_(std::move(value)) {}

std::string Json::text() const {
  return std::visit(Converter{}, value_).dump(-1, ' ', false, Document::error_handler_t::replace);
}

void print_json(const Json& report) { print_line(report.text()); }

}  // namespace weft::cli
