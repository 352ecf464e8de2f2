#include "meta/admin/overlay.h"

namespace weft::meta {

Result<std::optional<std::string>> Overlay::get(std::string_view key) {
  if (const auto changed = changes_.find(key); changed != changes_.end()) return changed->second;
  return base_->get(key);
}

Status Overlay::scan(std::string_view prefix, std::string_view from, const Visitor& visit) {
  auto next = changes_.lower_bound(std::max(prefix, from));
  bool more = true;
  const auto has_next = [&] {
    return more && next != changes_.end() && next->first.starts_with(prefix);
  };
  const auto visit_next = [&] {
    const auto& [key, value] = *next++;
    if (value) more = visit(key, *value);
  };
  WEFT_TRY(base_->scan(prefix, from, [&](std::string_view key, std::string_view value) {
    while (has_next() && next->first < key) visit_next();
    if (has_next() && next->first == key) {
      visit_next();
    } else if (more) {
      more = visit(key, value);
    }
    return more;
  }));
  while (has_next()) visit_next();
  return {};
}

Status Overlay::write(const Batch& batch) {
  for (const auto& [key, value] : batch.changes) changes_[key] = value;
  return {};
}

}  // namespace weft::meta
