#include "common/trust/key_file.h"

#include <fcntl.h>
#include <sys/stat.h>

#include <cstdlib>
#include <filesystem>

#include "common/runtime/descriptor.h"

namespace weft {
namespace {

constexpr size_t max_file_size = 4096;

Key stock_client_key(const Key& server) {
  return server.client_key({.name = "client", .serial = 1});
}

const char* named_key() {
  const char* path = std::getenv("WEFT_KEY");
  return path != nullptr && *path != '\0' ? path : nullptr;
}

Status sync_folder_of(const std::filesystem::path& path) {
  const std::string folder = path.has_parent_path() ? path.parent_path() : ".";
  const Descriptor open(::open(folder.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  if (!open || ::fsync(open.get()) != 0) return fail_errno("cannot sync " + folder);
  return {};
}

// The first key that is there and may be read. Failing that, the first one's error.
Result<Key> read_either(const std::string& folder, const char* first, const char* second) {
  const auto out_of_reach = [](const Result<Key>& key) {
    return key.failed_with(ENOENT) || key.failed_with(EACCES);
  };
  Result<Key> key = read_key(folder + "/" + first);
  if (!out_of_reach(key)) return key;
  if (Result<Key> other = read_key(folder + "/" + second); !out_of_reach(other)) return other;
  return fail(key.error().code, "{}, nor {}; copy a key there, or name one in WEFT_KEY",
              key.error().cause, second);
}

}  // namespace

Status create_keys(const std::string& folder) {
  // Each file is private by itself, so an administrator can open one to a group.
  if (::mkdir(folder.c_str(), S_IRWXU | S_IXGRP | S_IXOTH) != 0 && errno != EEXIST) {
    return fail_errno("cannot create " + folder);
  }
  WEFT_TRY(sync_folder_of(folder));
  const std::string client_path = folder + "/" + client_key_name;
  const bool has_client_key = ::access(client_path.c_str(), F_OK) == 0;
  Result<Key> server = find_server_key(folder);
  // A client key alone belongs to a server key elsewhere, and a new one would not match it.
  if (server.failed_with(ENOENT) && !has_client_key) {
    server = Key(random_secret());
    WEFT_TRY(write_key(folder + "/" + server_key_name, *server));
  }
  WEFT_TRY(server);
  return has_client_key ? Status() : write_key(client_path, stock_client_key(*server));
}

Status write_key(const std::string& path, const Key& key) {
  const std::string text = key.text() + "\n";
  std::string draft = path + ".XXXXXX";
  const Descriptor file(::mkostemp(draft.data(), O_CLOEXEC));
  if (!file) return fail_errno("cannot create " + path);
  errno = ENOSPC;  // What a short write means.
  const bool written = ::write(file.get(), text.data(), text.size()) == std::ssize(text) &&
                       ::fsync(file.get()) == 0 && ::link(draft.c_str(), path.c_str()) == 0;
  const Status status = written ? Status() : fail_errno("cannot create " + path);
  ::unlink(draft.c_str());
  WEFT_TRY(status);
  return sync_folder_of(path);
}

Result<Key> read_key(const std::string& path) {
  const Descriptor file(::open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  struct stat status{};
  if (!file || ::fstat(file.get(), &status) != 0) return fail_errno("cannot read the key " + path);
  if (!S_ISREG(status.st_mode)) return fail(EINVAL, "the key {} is not a regular file", path);
  if ((status.st_mode & (S_IROTH | S_IWOTH)) != 0) {
    return fail(EPERM, "the key {} is open to every user; make it private with chmod 600", path);
  }
  std::string text(max_file_size, '\0');
  const ssize_t size = ::read(file.get(), text.data(), text.size());
  if (size < 0) return fail_errno("cannot read the key " + path);
  text.resize(size);
  Result<Key> key = Key::parse(text);
  if (!key) return fail(key.error().code, "{}: {}", path, key.error().cause);
  return key;
}

Result<Key> find_server_key(const std::string& folder) {
  if (folder.empty()) return Key();
  const std::string path = folder + "/" + server_key_name;
  Result<Key> key = read_key(path);
  if (key.failed_with(ENOENT)) {
    return fail(ENOENT, R"({}; copy it from a server, or for a new cluster run "weft key init")",
                key.error().cause);
  }
  if (key && key->rights().level != Needs::server_key) {
    return fail(EKEYREJECTED, "{} is {}, and not the server key", path,
                name_of(key->rights().level));
  }
  return key;
}

Result<Key> find_strongest_key(const std::string& folder) {
  if (folder.empty()) return Key();
  if (const char* path = named_key()) return read_key(path);
  return read_either(folder, server_key_name, client_key_name);
}

Result<Key> find_client_key(const std::string& folder) {
  if (folder.empty()) return stock_client_key(Key());
  const char* path = named_key();
  WEFT_ASSIGN(const Key key, path != nullptr
                                 ? read_key(path)
                                 : read_either(folder, client_key_name, server_key_name));
  return as_client_key(key);
}

bool names_a_key() { return named_key() != nullptr; }

Result<Key> as_client_key(const Key& key) {
  const Needs level = key.rights().level;
  if (level == Needs::pass) return fail(EKEYREJECTED, "a mount's pass is no client key");
  return level == Needs::client_key ? key : stock_client_key(key);
}

}  // namespace weft
