#include "meta/etcd/patch.h"

#include <unordered_map>
#include <vector>

#include <google/protobuf/wire_format_lite.h>

#include "meta/etcd/patch.pb.h"

namespace weft::etcd {
namespace {

// Each with its tag. From the first that is malformed, the rest counts as one.
std::vector<std::string_view> fields_of(std::string_view message) {
  using google::protobuf::internal::WireFormatLite;
  std::vector<std::string_view> fields;
  while (!message.empty()) {
    google::protobuf::io::CodedInputStream input(reinterpret_cast<const uint8_t*>(message.data()),
                                                 static_cast<int>(message.size()));
    const bool skipped = WireFormatLite::SkipField(&input, input.ReadTag());
    fields.push_back(message.substr(0, skipped ? input.CurrentPosition() : message.size()));
    message.remove_prefix(fields.back().size());
  }
  return fields;
}

}  // namespace

std::string make_patch(std::string_view before, std::string_view after) {
  std::unordered_map<std::string_view, size_t> offsets;
  for (const std::string_view field : fields_of(before)) {
    offsets.emplace(field, field.data() - before.data());
  }
  pb::Patch patch;
  pb::Patch::Step* step = patch.add_steps();
  for (const std::string_view field : fields_of(after)) {
    const auto found = offsets.find(field);
    if (found == offsets.end()) {
      step->mutable_added()->append(field);
      continue;
    }
    if (!step->added().empty() || found->second != step->offset() + step->length()) {
      step = patch.add_steps();
      step->set_offset(found->second);
    }
    step->set_length(step->length() + field.size());
  }
  return patch.SerializeAsString();
}

Result<std::string> apply_patch(std::string_view before, std::string_view patch, size_t max_size) {
  pb::Patch parsed;
  if (!parsed.ParseFromArray(patch.data(), static_cast<int>(patch.size()))) {
    return fail(EBADMSG, "a patch is malformed");
  }
  std::string after;
  for (const pb::Patch::Step& step : parsed.steps()) {
    if (step.offset() > before.size() || step.length() > before.size() - step.offset()) {
      return fail(EBADMSG, "a patch does not fit");
    }
    if (step.length() + step.added().size() > max_size - after.size()) {
      return fail(EBADMSG, "a patch makes it too large");
    }
    after.append(before.substr(step.offset(), step.length())).append(step.added());
  }
  return after;
}

}  // namespace weft::etcd
