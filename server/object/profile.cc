#include "server/object/profile.h"

#include <fcntl.h>
#include <pwd.h>
#include <unistd.h>

#include <array>
#include <cstdlib>
#include <map>
#include <ranges>

#include "common/posix/read.h"
#include "common/runtime/descriptor.h"
#include "common/runtime/printable.h"
#include "common/runtime/units.h"
#include "server/object/text.h"

namespace weft::s3 {
namespace {

constexpr size_t max_file_size = mib;
constexpr size_t npos = std::string_view::npos;

// A setting that is indented under "s3 =" has a name such as "s3.addressing_style".
using Section = std::map<std::string, std::string>;
using Sections = std::map<std::string, Section>;

std::string_view without_comment(std::string_view line) {
  for (size_t at = 0; at < line.size(); ++at) {
    const bool starts_word = at == 0 || line[at - 1] == ' ' || line[at - 1] == '\t';
    if (starts_word && (line[at] == '#' || line[at] == ';')) return line.substr(0, at);
  }
  return line;
}

std::string unquoted(std::string_view text) {
  text = trimmed(text);
  const bool quoted =
      text.size() >= 2 && text.front() == text.back() && (text[0] == '"' || text[0] == '\'');
  return std::string(quoted ? text.substr(1, text.size() - 2) : text);
}

// The config file says [profile NAME] where the other says [NAME]. People mix them up.
std::string section_name(std::string_view title) {
  title = trimmed(title);
  const size_t blank = title.find_first_of(" \t");
  if (blank != npos && title.substr(0, blank) == "profile") return unquoted(title.substr(blank));
  if (blank != npos && title.substr(0, blank) == "services") {
    return "services " + unquoted(title.substr(blank));
  }
  return unquoted(title);
}

// Adds to `sections`. Errors never quote a line, which may hold a secret.
Status parse_file(std::string_view text, const std::string& path, Sections& sections) {
  constexpr std::string_view byte_order_mark = "\xef\xbb\xbf";
  if (text.starts_with(byte_order_mark)) text.remove_prefix(byte_order_mark.size());
  if (text.contains('\0')) return fail(EINVAL, "{} is not text; save it as UTF-8", printable(path));

  Section* section = nullptr;
  std::string parent;  // The last setting, if it had no value.
  size_t parent_indent = 0;
  size_t number = 0;
  for (const auto each : std::views::split(text, '\n')) {
    ++number;
    const std::string_view whole(each.begin(), each.end());
    const std::string_view line = trimmed(without_comment(whole));
    if (line.empty()) continue;
    if (const size_t close = line.find(']'); line.starts_with('[') && close != npos) {
      section = &sections[section_name(line.substr(1, close - 1))];
      parent.clear();
      continue;
    }
    const size_t equals = line.find_first_of("=:");
    if (equals == npos || section == nullptr) {
      return fail(EINVAL, "{}, line {}: expected \"[profile]\"{}", printable(path), number,
                  section == nullptr ? "" : " or \"name = value\"");
    }
    const std::string name = lower_case(trimmed(line.substr(0, equals)));
    const std::string value = unquoted(line.substr(equals + 1));
    const size_t indent = whole.find_first_not_of(" \t");
    if (!parent.empty() && indent > parent_indent) {
      (*section)[fmt::format("{}.{}", parent, name)] = value;
      continue;
    }
    (*section)[name] = value;
    parent = value.empty() && is_made_of(name, "_") && name.size() < 64 ? name : "";
    parent_indent = indent;
  }
  return {};
}

std::string first_of(std::initializer_list<std::string> choices) {
  for (const std::string& choice : choices) {
    if (!trimmed(choice).empty()) return std::string(trimmed(choice));
  }
  return {};
}

Result<std::string> checked_endpoint(const std::string& given) {
  if (given.empty()) return given;
  std::string url = lower_case(given);
  while (url.ends_with('/')) url.pop_back();
  const bool secure = url.starts_with("https://");
  if (secure || url.starts_with("http://")) {
    const std::string_view usual_port = secure ? ":443" : ":80";
    if (url.ends_with(usual_port)) url.resize(url.size() - usual_port.size());
    const std::string host = url.substr(url.find("://") + 3);
    if (!host.empty() && is_made_of(host, "-._:[]")) return url;
  }
  return fail(EINVAL,
              "the S3 endpoint must be https://HOST[:PORT] or http://HOST[:PORT], with no user, "
              "password or path");
}

Result<Addressing> addressing_of(const std::string& style) {
  if (style.empty() || style == "auto") return Addressing::automatic;
  if (style == "path") return Addressing::path;
  if (style == "virtual") return Addressing::virtual_host;
  return fail(EINVAL, "the AWS profile's addressing_style must be auto, path or virtual");
}

Result<Credentials> checked(Credentials credentials) {
  if (credentials.key_id.empty() || credentials.secret.empty()) {
    return fail(EACCES, "the S3 credentials from {} lack the {}", credentials.origin,
                credentials.secret.empty() ? "secret access key" : "access key id");
  }
  if (!fits_in_header(credentials.key_id) || !fits_in_header(credentials.token)) {
    return fail(EACCES, "the S3 credentials from {} have characters that none can have",
                credentials.origin);
  }
  return credentials;
}

// One of AWS's two files.
struct File {
  std::string path;
  Sections sections;

  static Result<File> read(const Environment& environment, const char* variable, const char* name) {
    File file{.path = first_of({environment.variable(variable), fmt::format("~/.aws/{}", name)})};
    if (file.path.starts_with("~/")) file.path.replace(0, 1, environment.variable("HOME"));
    const Result<std::string> text = environment.file(file.path);
    if (text.failed_with(ENOENT)) return file;
    WEFT_TRY(text);
    WEFT_TRY(parse_file(*text, file.path, file.sections));
    return file;
  }

  [[nodiscard]] std::string get(const std::string& section, const std::string& name) const {
    const auto found = sections.find(section);
    return found != sections.end() && found->second.contains(name) ? found->second.at(name) : "";
  }
};

struct Sources {
  const Environment& environment;
  File keys;
  File config;
  std::string profile;

  [[nodiscard]] std::string variable(const char* name) const {
    return first_of({environment.variable(name)});
  }
  [[nodiscard]] std::string setting(const std::string& name) const {
    return first_of({keys.get(profile, name), config.get(profile, name)});
  }
};

// The three parts of credentials always come from one place.
Result<Credentials> find_credentials(const Sources& from, bool profile_goes_first) {
  Credentials found{
      .key_id = from.variable("AWS_ACCESS_KEY_ID"),
      .secret = from.variable("AWS_SECRET_ACCESS_KEY"),
      .token = first_of({from.variable("AWS_SESSION_TOKEN"), from.variable("AWS_SECURITY_TOKEN")}),
      .origin = "AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY"};
  const auto is_given = [&] { return !found.key_id.empty() || !found.secret.empty(); };
  if (!profile_goes_first && is_given()) return checked(found);

  // Keys beside a role are only for assuming it, and would act as someone else.
  for (const File* file : {&from.keys, &from.config}) {
    found = {.key_id = file->get(from.profile, "aws_access_key_id"),
             .secret = file->get(from.profile, "aws_secret_access_key"),
             .token = first_of({file->get(from.profile, "aws_session_token"),
                                file->get(from.profile, "aws_security_token")}),
             .origin = printable(fmt::format("[{}] in {}", from.profile, file->path))};
    if (is_given() && from.setting("role_arn").empty()) return checked(found);
  }
  for (const char* way : {"role_arn", "credential_process", "sso_session", "sso_start_url"}) {
    if (from.setting(way).empty()) continue;
    return fail(EACCES,
                "the AWS profile \"{}\" uses {}, which Weft does not follow; give it the keys that "
                "\"aws configure export-credentials\" prints",
                printable(from.profile), way);
  }
  return fail(EACCES,
              "there are no S3 credentials: set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or "
              "put them under [{}] in {}",
              printable(from.profile), printable(from.keys.path));
}

std::string process_variable(const char* name) {
  if (const char* value = std::getenv(name)) return value;
  if (std::string_view(name) != "HOME") return {};
  // systemd gives a service of root's no HOME.
  passwd entry{};
  passwd* found = nullptr;
  std::array<char, 4096> room{};
  ::getpwuid_r(::geteuid(), &entry, room.data(), room.size(), &found);
  return found != nullptr ? found->pw_dir : "";
}

Result<std::string> read_file(const std::string& path) {
  // As for AWS's tools, a file in a home that we may not enter is not there.
  if (::access(path.c_str(), F_OK) != 0) return fail(ENOENT);
  const std::string what = "cannot read " + printable(path);
  const Descriptor file(::open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY));
  if (!file) return fail_errno(what);
  WEFT_ASSIGN(std::string text, read_up_to(file, max_file_size + 1, what));
  if (text.size() <= max_file_size) return text;
  return fail(EFBIG, "{}: it is larger than {} MiB", what, max_file_size / mib);
}

}  // namespace

Environment Environment::of_process() { return {.variable = process_variable, .file = read_file}; }

Result<Profile> load_profile(const Overrides& overrides, const Environment& environment) {
  Sources from{.environment = environment};
  WEFT_ASSIGN(from.keys, File::read(environment, "AWS_SHARED_CREDENTIALS_FILE", "credentials"));
  WEFT_ASSIGN(from.config, File::read(environment, "AWS_CONFIG_FILE", "config"));
  from.profile = first_of({overrides.profile, from.variable("AWS_PROFILE"),
                           from.variable("AWS_DEFAULT_PROFILE"), "default"});
  if (from.profile != "default" && !from.keys.sections.contains(from.profile) &&
      !from.config.sections.contains(from.profile)) {
    return fail(EACCES, "there is no AWS profile \"{}\" in {} or {}", printable(from.profile),
                printable(from.keys.path), printable(from.config.path));
  }

  Profile profile;
  profile.region =
      first_of({overrides.region, from.variable("AWS_REGION"), from.variable("AWS_DEFAULT_REGION"),
                from.setting("region"), "us-east-1"});
  if (!is_region(profile.region)) {
    return fail(EINVAL, "\"{}\" is not a region, such as us-east-1", printable(profile.region));
  }
  WEFT_ASSIGN(profile.endpoint,
              checked_endpoint(first_of(
                  {overrides.endpoint, from.variable("AWS_ENDPOINT_URL_S3"),
                   from.variable("AWS_ENDPOINT_URL"),
                   from.config.get("services " + from.setting("services"), "s3.endpoint_url"),
                   from.setting("s3.endpoint_url"), from.setting("endpoint_url")})));
  WEFT_ASSIGN(profile.addressing, addressing_of(from.setting("s3.addressing_style")));
  profile.ca_bundle = first_of({from.variable("AWS_CA_BUNDLE"), from.setting("ca_bundle")});
  if (!overrides.anonymous) {
    WEFT_ASSIGN(profile.credentials, find_credentials(from, !overrides.profile.empty()));
  }
  return profile;
}

}  // namespace weft::s3
