#pragma once

#include <map>

#include "common/kv/kv_store.h"

namespace weft::meta {

// A read-only store, with changes on top that stay in memory.
class Overlay final : public KvStore {
 public:
  explicit Overlay(std::unique_ptr<KvStore> base) : base_(std::move(base)) {}

  Result<std::optional<std::string>> get(std::string_view key) override;
  Status scan(std::string_view prefix, std::string_view from, const Visitor& visit) override;
  Status write(const Batch& batch) override;
  Task<Status> sync() override { co_return {}; }

 private:
  std::unique_ptr<KvStore> base_;
  std::map<std::string, std::optional<std::string>, std::less<>> changes_;
};

}  // namespace weft::meta
