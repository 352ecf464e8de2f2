// Lets test_s3_client.py use one S3 client: a call on each line of input, and its result on a line
// of output, both in JSON. The first line has the options. Bytes come from and go to a file.
#include <fstream>
#include <iostream>
#include <sstream>
#include <thread>

#include <nlohmann/json.hpp>

#include "server/object/client.h"

namespace weft::s3 {
namespace {

using Json = nlohmann::json;

// Of uneven sizes, and the first is empty.
template <class Byte>
std::vector<std::span<Byte>> pieces_of(std::string& bytes) {
  std::vector<std::span<Byte>> pieces;
  std::span<Byte> rest = std::as_writable_bytes(std::span(bytes));
  for (size_t size = 0; !rest.empty(); size = 7 * size + 1) {
    pieces.push_back(rest.first(std::min(size, rest.size())));
    rest = rest.subspan(pieces.back().size());
  }
  return pieces;
}

Json json_of(const Object& object) {
  return {{"key", object.key},
          {"size", object.size},
          {"etag", object.etag},
          {"modified", std::chrono::system_clock::to_time_t(object.modified)},
          {"metadata", object.metadata}};
}

Result<Json> list(Client& client, const Location& prefix, const Json& call) {
  WEFT_ASSIGN(const Page page, client.list({.prefix = prefix,
                                            .next = call.value("next", ""),
                                            .start_after = call.value("start_after", ""),
                                            .delimiter = call.value("delimiter", ""),
                                            .limit = call.value("limit", 1000U)}));
  Json objects = Json::array();
  for (const Object& object : page.objects) objects.push_back(json_of(object));
  return Json{{"objects", objects}, {"prefixes", page.prefixes}, {"next", page.next}};
}

Result<Json> perform(Client& client, const Json& call) {
  const std::string name = call["name"];
  const std::string file = call["file"];
  const std::string etag = call.value("etag", "");
  WEFT_ASSIGN(const Location location, parse_location(call.value("url", "")));
  const Condition condition{.must_be_absent = call.value("absent", false), .etag = etag};
  const Upload upload{
      .location = location, .id = call.value("id", ""), .mark = call.value("mark", "")};
  const Metadata metadata = call.value("metadata", Metadata{});
  std::ostringstream content;
  content << std::ifstream(file).rdbuf();
  std::string bytes = std::move(content).str();

  if (name == "list") return list(client, location, call);
  if (name == "head") {
    WEFT_ASSIGN(const Object object, client.head(location));
    return json_of(object);
  }
  if (name == "put") {
    WEFT_ASSIGN(const auto made,
                client.put(location, pieces_of<const std::byte>(bytes), condition, metadata));
    return Json(made);
  }
  if (name == "create_upload") {
    WEFT_ASSIGN(const Upload made, client.create_upload(location, metadata));
    return Json{{"url", location.url()}, {"id", made.id}, {"mark", made.mark}};
  }
  if (name == "upload_part") {
    WEFT_ASSIGN(const Part part,
                client.upload_part(upload, call["number"], pieces_of<const std::byte>(bytes)));
    return Json::array({part.number, part.etag});
  }
  if (name == "complete") {
    std::vector<Part> parts;
    for (const Json& part : call["parts"]) parts.push_back({.number = part[0], .etag = part[1]});
    WEFT_ASSIGN(const auto made, client.complete(upload, parts, condition));
    return Json(made);
  }
  if (name == "get") {
    bytes.resize(call["size"]);
    WEFT_TRY(
        client.get(location, etag, call.value("offset", uint64_t{0}), pieces_of<std::byte>(bytes)));
    std::ofstream(file) << bytes;
  } else {
    WEFT_TRY(name == "abort" ? client.abort(upload) : client.remove(location));
  }
  return Json();
}

void report(const Result<Json>& result, uint64_t retries) {
  Json line{{"retries", retries}};
  if (result) {
    line["value"] = *result;
  } else {
    line["errno"] = result.error().code;
    line["cause"] = result.error().cause;
  }
  std::cout << line << std::endl;
}

void serve() {
  std::string line;
  std::getline(std::cin, line);
  const Json options = Json::parse(line);
  const auto client = Client::create({.overrides = {.anonymous = options["anonymous"]},
                                      .attempts = options["attempts"],
                                      .first_backoff = 1ms * options["backoff_ms"].get<int>(),
                                      .stall = 1ms * options["stall_ms"].get<int>()});
  if (!client) return report(fail(client.error()), 0);
  report(Json(), 0);

  std::jthread caller;
  while (std::getline(std::cin, line) && line != "cancel") {
    if (caller.joinable()) caller.join();
    caller = std::jthread([&client, call = Json::parse(line)] {
      const Result<Json> result = perform(**client, call);
      report(result, (*client)->retries());
    });
  }
  (*client)->cancel();
}

}  // namespace
}  // namespace weft::s3

int main() {
  std::cin.tie(nullptr);  // Or reading would flush what another thread is writing.
  weft::s3::serve();
}
