// Lets tests see and damage the store of a stopped server.
//
// Usage: store_edit DIR CLUSTER OWNER. Each line of the input is a key and a value to put, or a key
// to erase. The output is every record afterwards, in the same form. Both are "x" and then hex.

#include <iostream>
#include <sstream>

#include "common/kv/rocks_store.h"
#include "common/runtime/units.h"

namespace weft {
namespace {

std::string to_hex(std::string_view bytes) {
  std::string text = "x";
  for (const char byte : bytes) text += fmt::format("{:02x}", static_cast<unsigned char>(byte));
  return text;
}

std::string from_hex(const std::string& text) {
  std::string bytes;
  for (size_t at = 1; at + 1 < text.size(); at += 2) {
    bytes += static_cast<char>(std::strtol(text.substr(at, 2).c_str(), nullptr, 16));
  }
  return bytes;
}

Status edit(const std::string& dir, const StoreIdentity& identity) {
  WEFT_ASSIGN(const auto loop, EventLoop::create());
  WEFT_ASSIGN(const auto pool, BlockingPool::create(*loop, 1));
  WEFT_ASSIGN(const auto store, RocksStore::open(dir, *pool, 16 * mib, identity));
  Batch batch;
  for (std::string line; std::getline(std::cin, line);) {
    std::string key;
    std::string value;
    std::istringstream(line) >> key >> value;
    if (value.empty()) {
      batch.erase(from_hex(key));
    } else {
      batch.put(from_hex(key), from_hex(value));
    }
  }
  WEFT_TRY(store->write(batch));
  WEFT_TRY(loop->run(store->sync()));
  return store->scan("", "", [](std::string_view key, std::string_view value) {
    std::cout << to_hex(key) << ' ' << to_hex(value) << '\n';
    return true;
  });
}

}  // namespace
}  // namespace weft

int main(int argc, char** argv) {
  const std::vector<std::string> words(argv, argv + argc);
  if (words.size() != 4) return 2;
  const weft::Status edited =
      weft::edit(words[1], {.cluster = words[2], .owner = words[3], .format_version = UINT32_MAX});
  if (!edited) std::cerr << edited.error().message() << '\n';
  return edited ? 0 : 1;
}
