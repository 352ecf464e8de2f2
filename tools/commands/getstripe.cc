#include <dirent.h>
#include <sys/stat.h>

#include <memory>

#include <fmt/format.h>

#include "common/config/quantity.h"
#include "tools/cli/json.h"
#include "tools/cli/output.h"
#include "tools/commands/commands.h"
#include "tools/paths/control.h"
#include "tools/paths/extents.h"

namespace weft::commands {
namespace {

using cli::Json;

const char* kind_of(const pb::Inode& inode) {
  if (S_ISDIR(inode.mode())) return inode.default_layout().extents().empty() ? "stock" : "default";
  return inode.content() == pb::Inode::INLINE ? "inline" : "striped";
}

// The one that bare values come from: that of a file's last byte, or a directory's last.
ExtentView leading_extent(const pb::PathInfo& info) {
  const uint64_t last_byte = std::max<uint64_t>(info.inode().size(), 1) - 1;
  return extent_at(extents_of(info), S_ISDIR(info.inode().mode()) ? UINT64_MAX : last_byte);
}

// Pairs of a label and a value.
std::vector<std::vector<std::string>> chosen_values(const cli::Arguments& arguments,
                                                    const ExtentView& extent) {
  std::vector<std::vector<std::string>> rows;
  const auto offer = [&](std::string_view flag, const char* label, const auto& value) {
    if (arguments.has(flag)) rows.push_back({label, fmt::to_string(value)});
  };
  offer("--stripe-count", "stripe_count:", extent.stripe_count);
  offer("--stripe-size", "stripe_size:", extent.stripe_size);
  offer("--stripe-index", "stripe_offset:", extent.first_target);
  offer("--pool", "pool:", extent.pool);
  return rows;
}

Json::Object extent_json(const ExtentView& extent) {
  Json::Array stripes;
  for (const auto& members : extent.stripes) stripes.push_back(Json::list(members));
  return {{"stripe_count", extent.stripe_count},
          {"stripe_size", extent.stripe_size},
          {"stripe_index", extent.first_target},
          {"pool", extent.pool},
          {"stripes", stripes}};
}

void print_as_json(const std::string& path, const pb::PathInfo& info) {
  Json::Array extents;
  for (const ExtentView& extent : extents_of(info)) {
    Json::Object object = extent_json(extent);
    object.insert(object.begin(), {{"start", extent.start}, {"end", extent.end}});
    extents.emplace_back(std::move(object));
  }
  Json::Object report = extent_json(leading_extent(info));
  report.insert(report.begin(), {{"path", path}, {"kind", kind_of(info.inode())}});
  report.emplace_back("extents", extents);
  cli::print_json(report);
}

std::string heading_of(const pb::Inode& inode) {
  if (S_ISDIR(inode.mode())) {
    return inode.default_layout().extents().empty() ? "new files get the stock layout"
                                                    : "new files get this layout";
  }
  return fmt::format("{} bytes{}", inode.size(),
                     inode.content() == pb::Inode::INLINE ? ", inline in the inode" : "");
}

std::string targets_text(const ExtentView& extent) {
  std::vector<std::string> stripes;
  stripes.reserve(extent.stripes.size());
  for (const auto& copies : extent.stripes)
    stripes.push_back(fmt::to_string(fmt::join(copies, "+")));
  if (!stripes.empty()) return fmt::to_string(fmt::join(stripes, ","));
  return extent.first_target < 0 ? "any" : fmt::format("from {}", extent.first_target);
}

void print_as_text(const std::string& path, const pb::PathInfo& info) {
  cli::say("{}: {}", path, heading_of(info.inode()));
  std::vector<std::vector<std::string>> rows{
      {"", "START", "END", "COUNT", "STRIPE SIZE", "POOL", "TARGETS"}};
  for (const ExtentView& extent : extents_of(info)) {
    rows.push_back({"", format_size(extent.start), extent.end ? format_size(*extent.end) : "EOF",
                    std::to_string(extent.stripe_count), format_size(extent.stripe_size),
                    extent.pool.empty() ? "-" : extent.pool, targets_text(extent)});
  }
  if (rows.size() > 1) cli::print_table("<>>>><<", rows);
}

Status print_files_in(const std::string& path) {
  const std::unique_ptr<DIR, int (*)(DIR*)> listing(::opendir(path.c_str()), ::closedir);
  if (!listing) return fail_errno("cannot list " + path);
  while (true) {
    errno = 0;
    const dirent* entry = ::readdir(listing.get());
    if (entry == nullptr) return errno == 0 ? Status() : fail_errno("cannot list " + path);
    if (entry->d_type != DT_REG) continue;
    const std::string file = path + (path.ends_with('/') ? "" : "/") + entry->d_name;
    const Result<pb::PathInfo> info = path_info_of(file);
    if (info.failed_with(ENOENT)) continue;
    if (!info) return fail(info.error());
    print_as_text(file, *info);
  }
}

Status show(const cli::Arguments& arguments, const std::string& path) {
  WEFT_ASSIGN(const pb::PathInfo info, path_info_of(path));
  const bool is_directory = S_ISDIR(info.inode().mode());
  if (!is_directory && !S_ISREG(info.inode().mode())) {
    return fail(EINVAL, "{} has no layout: it is neither a regular file nor a directory", path);
  }
  const auto values = chosen_values(arguments, leading_extent(info));
  if (arguments.has("--json")) {
    print_as_json(path, info);
  } else if (values.size() == 1) {
    cli::print_line(values[0][1]);
  } else if (!values.empty()) {
    cli::print_table("<<", values);
  } else {
    print_as_text(path, info);
    if (is_directory && !arguments.has("--directory")) return print_files_in(path);
  }
  return {};
}

Status run(const cli::Arguments& arguments) {
  return cli::for_each_operand(arguments, std::bind_front(show, std::cref(arguments)));
}

}  // namespace

cli::Command getstripe() {
  return {.name = "getstripe",
          .operands = "PATH...",
          .summary = "Show a file's layout, or a directory's default and its files' layouts",
          .details =
              "One of -c, -S, -i and -p prints a bare value: that of the extent which holds\n"
              "a file's last byte, or of a directory's last extent.",
          .flags = {{"-c,--stripe-count", "", "Print the stripe count"},
                    {"-S,--stripe-size", "", "Print the stripe size in bytes"},
                    {"-i,--stripe-index", "", "Print the first target"},
                    {"-p,--pool", "", "Print the pool"},
                    {"-d,--directory", "", "Show a directory's default without its files"},
                    cli::json_flag},
          .examples = {"weft getstripe model.bin", "weft getstripe -c model.bin",
                       "weft getstripe -d checkpoints"},
          .run = run};
}

}  // namespace weft::commands
