#include "client/api/mounted_file.h"

#include <sys/stat.h>
#include <sys/xattr.h>

#include <filesystem>

#include "client/fuse/control.h"
#include "common/cluster/coordinators.h"
#include "common/layout/layout.h"

namespace weft::api {
namespace {

class MountedFile final : public OpenFile {
 public:
  MountedFile(Contact contact, int flags, Descriptor fd)
      : OpenFile(std::move(contact), flags), fd_(std::move(fd)) {}

  Result<pb::Grant> grant(Direction direction, const pb::WritePlan& plan) override {
    control::IoctlMessage message;
    plan.SerializeToArray(message.bytes.data(), sizeof message.bytes);
    message.size = plan.GetCachedSize();
    const bool reading = direction == Direction::read;
    WEFT_ASSIGN(pb::Grant grant,
                ask(reading ? control::grant_reading : control::grant_writing, message));
    if (!reading || grant.inode().content() == pb::Inode::STRIPED) {
      WEFT_TRY(check_layout(grant.inode().layout()));
    }
    return grant;
  }

  Status publish(const pb::Receipt& receipt) override {
    control::IoctlMessage message{};
    if (!receipt.SerializeToArray(message.bytes.data(), sizeof message.bytes)) {
      return fail(E2BIG, "a write touched too many targets");
    }
    message.size = receipt.GetCachedSize();
    WEFT_TRY(ask(control::publish, message));
    return {};
  }

  Result<uint64_t> size() override {
    struct stat status{};
    if (::fstat(fd_.get(), &status) != 0) return fail_errno("cannot find the size");
    return status.st_size;
  }

  Status truncate(uint64_t size) override {
    if (::ftruncate(fd_.get(), static_cast<off_t>(size)) != 0) return fail_errno("cannot truncate");
    return {};
  }

  Status sync() override {
    if (::fsync(fd_.get()) != 0) return fail_errno("cannot sync");
    return {};
  }

 private:
  Result<pb::Grant> ask(unsigned command, control::IoctlMessage& message) const {
    if (::ioctl(fd_.get(), command, &message) != 0) return fail_errno("the mount does not answer");
    pb::IoctlReply reply;
    if (message.size > sizeof message.bytes ||
        !reply.ParseFromArray(message.bytes.data(), static_cast<int>(message.size))) {
      return fail(EBADMSG, "the mount's reply is malformed");
    }
    if (reply.error() != 0) return fail(Error{static_cast<int>(reply.error()), reply.cause()});
    return std::move(*reply.mutable_grant());
  }

  Descriptor fd_;
};

// `get` is getxattr or fgetxattr. Unlike an ioctl, this is harmless on any file.
Result<Contact> find_contact(auto get, auto file, std::string_view name) {
  std::array<char, 8192> value;  // NOLINT(*-member-init)
  const ssize_t size = get(file, control::mount_info, value.data(), value.size());
  if (size < 0 && errno != ENODATA && errno != EOPNOTSUPP) {
    return fail_errno(fmt::format("cannot open {}", name));
  }
  pb::MountInfo info;
  if (size < 0 || !info.ParseFromArray(value.data(), static_cast<int>(size))) {
    return fail(EXDEV, "{} is not on a Weft mount", name);
  }
  const Result<Key> pass = Key::parse(info.pass());
  if (!pass) return fail(EPROTONOSUPPORT, "the mount of {}: {}", name, pass.error().cause);
  return Contact{.cluster = info.cluster(),
                 .provider = info.provider(),
                 .coordinators = coordinators_of(info),
                 .deadline = std::chrono::milliseconds(info.deadline_ms()),
                 .key = *pass};
}

Result<FileRef> adopt(Descriptor fd, std::string_view name) {
  WEFT_ASSIGN(Contact contact, find_contact(::fgetxattr, fd.get(), name));
  struct stat status{};
  if (::fstat(fd.get(), &status) != 0) return fail_errno(fmt::format("cannot open {}", name));
  if (!S_ISREG(status.st_mode)) {
    return fail(S_ISDIR(status.st_mode) ? EISDIR : EINVAL, "{} is not a regular file", name);
  }
  const int flags = ::fcntl(fd.get(), F_GETFL);
  if ((flags & O_APPEND) != 0) return fail(EINVAL, "{} is open with O_APPEND", name);
  if ((flags & O_DSYNC) != 0) {
    return fail(EINVAL, "{} is open with O_SYNC or O_DSYNC; call weft_sync() instead", name);
  }
  return std::make_shared<MountedFile>(std::move(contact), flags, std::move(fd));
}

// Where O_CREAT would make the file, which a dangling symlink may put anywhere.
std::filesystem::path directory_for(std::filesystem::path path) {
  constexpr int max_links = 40;  // The kernel's.
  for (int links = 0; links < max_links; ++links) {
    std::error_code not_a_link;
    const std::filesystem::path target = std::filesystem::read_symlink(path, not_a_link);
    if (not_a_link) break;
    path = path.parent_path() / target;
  }
  return path.parent_path() / ".";
}

}  // namespace

Result<FileRef> open_mounted(const std::string& path, int flags, uint32_t mode) {
  // So that no file of another filesystem is made or emptied before it is refused.
  if ((flags & (O_CREAT | O_TRUNC)) != 0) {
    Result<Contact> place = find_contact(::getxattr, path.c_str(), path);
    if (place.failed_with(ENOENT)) {
      place = find_contact(::getxattr, directory_for(path).c_str(), path);
    }
    WEFT_TRY(place);
  }
  // Opening a FIFO must not wait for its other end.
  Descriptor fd(::open(path.c_str(), flags | O_CLOEXEC | O_NOCTTY | O_NONBLOCK, mode));
  if (!fd) return fail_errno(fmt::format("cannot open {}", path));
  return adopt(std::move(fd), path);
}

Result<FileRef> share_mounted(int fd) {
  const std::string name = fmt::format("descriptor {}", fd);
  Descriptor copy(::fcntl(fd, F_DUPFD_CLOEXEC, 0));
  if (!copy) return fail_errno(fmt::format("cannot open {}", name));
  return adopt(std::move(copy), name);
}

}  // namespace weft::api
