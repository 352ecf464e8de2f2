// Writes configs.
#include <algorithm>
#include <cctype>

#include "common/config/config.h"
#include "common/config/section.h"
#include "common/config/settings_table.h"

namespace weft {
namespace {

std::string toml_string(std::string_view text) {
  std::string result = "\"";
  for (const unsigned char c : text) {
    if (c == '"' || c == '\\' || std::iscntrl(c) != 0) {
      result += fmt::format("\\u{:04x}", c);
    } else {
      result += static_cast<char>(c);
    }
  }
  return result + '"';
}

std::string host_line(std::string_view host) {
  return host.empty() ? "" : fmt::format("host = {}\n", toml_string(host));
}

std::string listen_line(std::string_view listen) {
  return listen.empty() ? "" : fmt::format("listen = {}\n", toml_string(listen));
}

std::string metrics_line(std::string_view metrics) {
  return metrics.empty() ? "" : fmt::format("metrics = {}\n", toml_string(metrics));
}

std::string toml_strings(const std::vector<std::string>& texts) {
  std::string list;
  for (const std::string& text : texts) list += (list.empty() ? "" : ", ") + toml_string(text);
  return '[' + list + ']';
}

std::string format_coordinators(const std::vector<Config::Coordinator>& coordinators) {
  std::string text;
  for (const Config::Coordinator& each : coordinators) {
    text += coordinators.size() == 1 ? "\n[coordinator]\n"
                                     : fmt::format("\n[[coordinator]]\nid = {}\n", each.id);
    text += fmt::format("{}dir = {}\n", listen_line(each.listen), toml_string(each.dir));
    text += metrics_line(each.metrics);
  }
  return text;
}

std::string format_etcd(const Config::Etcd& etcd) {
  std::string text = fmt::format("\n[etcd]\nendpoints = {}\n", toml_strings(etcd.endpoints));
  for (const auto& [key, file] :
       {std::pair{"ca", etcd.ca}, {"cert", etcd.cert}, {"key", etcd.key}}) {
    if (!file.empty()) text += fmt::format("{} = {}\n", key, toml_string(file));
  }
  for (const Config::Etcd::Member& member : etcd.members) {
    text +=
        fmt::format("\n[[etcd.members]]\nid = {}\n{}peer = {}\ndir = {}\n", member.id,
                    listen_line(member.listen), toml_string(member.peer), toml_string(member.dir));
  }
  return text;
}

}  // namespace

std::string format_server(const Config::Meta& meta) {
  return fmt::format("\n[[meta]]\nid = {}\n{}shard = {}\n{}dir = {}\n", meta.id,
                     host_line(meta.host), raw(meta.shard), listen_line(meta.listen),
                     toml_string(meta.dir)) +
         metrics_line(meta.metrics);
}

std::string format_server(const Config::Storage& storage) {
  std::string text = fmt::format("\n[[storage]]\nid = {}\n{}{}targets = [\n", storage.id,
                                 host_line(storage.host), listen_line(storage.listen));
  for (const Config::Target& target : storage.targets) {
    text += fmt::format("  {{ id = {}, dir = {}, pools = {} }},\n", raw(target.id),
                        toml_string(target.dir), toml_strings(target.pools));
  }
  return text + "]\n" + metrics_line(storage.metrics);
}

std::string format_config(const Config& config) {
  std::string text = fmt::format(
      "# A Weft cluster. Relative dirs are relative to this file.\n"
      "format_version = {}\ncluster = {}\nprovider = {}\n",
      config_format_version, toml_string(config.cluster), toml_string(config.provider));
  if (!config.networks.empty())
    text += fmt::format("networks = {}\n", toml_strings(config.networks));
  text += format_coordinators(config.coordinators);
  if (config.etcd) text += format_etcd(*config.etcd);
  for (const Config::Meta& meta : config.meta) text += format_server(meta);
  for (const Config::Storage& storage : config.storage) text += format_server(storage);
  if (!config.mount_metrics.empty()) text += "\n[mount]\n" + metrics_line(config.mount_metrics);
  text += "\n# The defaults. A service or a mount reads its settings when it starts.\n";
  const bool stock = config.settings.copies == Settings().copies;
  text +=
      stock ? "# [settings]\n" : fmt::format("[settings]\ncopies = {}\n", config.settings.copies);
  for (const Setting& setting : all_settings()) {
    if (!stock && setting.key == "copies") continue;
    const std::string value = setting.format(setting.get(Settings{}));
    text += fmt::format("# {} = {}\n", setting.key,
                        setting.unit == Setting::Unit::count ? value : toml_string(value));
  }
  return text;
}

Result<std::string> with_coordinator_at(std::string text, const std::string& path, uint32_t id,
                                        std::string_view listen) {
  WEFT_ASSIGN(const toml::table table, parse_toml(text, path));
  WEFT_ASSIGN(const auto all, Section(table).one_or_more("coordinator"));
  const auto found = std::ranges::find(
      all, id, [](const Section& each) { return each.integer("id", 0, UINT32_MAX).value_or(0); });
  if (found == all.end()) return fail(ENOENT, "{} has no coordinator {}", path, id);
  const Section& coordinator = *found;
  WEFT_ASSIGN(const std::string old, coordinator.text("listen"));

  size_t start = 0;
  for (uint32_t line = 1; line < coordinator.line_of("listen"); ++line) {
    start = text.find('\n', start) + 1;
  }
  const size_t place = text.find(old, start);
  if (place >= text.find('\n', start)) return coordinator.refuse("listen", "change it by hand");
  return text.replace(place, old.size(), listen);
}

}  // namespace weft
