#include "client/fuse/trace/question.h"

#include <linux/fuse.h>

#include <algorithm>

namespace weft::fuse {
namespace {

// Takes a message apart from the front. Whatever lies past its end is zeros.
class Parts {
 public:
  explicit Parts(std::string_view message) : rest_(message) {}

  template <class Part>
  Part take(size_t size = sizeof(Part)) {
    Part part{};
    if (rest_.size() >= size) rest_.copy(reinterpret_cast<char*>(&part), size);
    skip(size);
    return part;
  }

  std::string_view take_name() {
    const std::string_view name = rest_.substr(0, rest_.find('\0'));
    skip(name.size() + 1);
    return name;
  }

  void skip(size_t size) { rest_.remove_prefix(std::min(size, rest_.size())); }

 private:
  std::string_view rest_;
};

void read_about_name(Parts parts, Question& question) {
  switch (question.opcode) {
    case FUSE_MKNOD:
      question.mode = parts.take<fuse_mknod_in>().mode;
      break;
    case FUSE_MKDIR:
      question.mode = parts.take<fuse_mkdir_in>().mode;
      break;
    case FUSE_CREATE: {
      const auto create = parts.take<fuse_create_in>();
      question.flags = create.flags;
      question.mode = create.mode;
      break;
    }
    case FUSE_RENAME:
      question.to_node = parts.take<fuse_rename_in>().newdir;
      break;
    case FUSE_RENAME2: {
      const auto rename = parts.take<fuse_rename2_in>();
      question.to_node = rename.newdir;
      question.flags = rename.flags;
      break;
    }
    default:
      break;
  }
  question.name = parts.take_name();
  if (question.to_node != 0 || question.opcode == FUSE_SYMLINK) question.to = parts.take_name();
}

void read_about_xattr(Parts parts, Question& question) {
  if (question.opcode == FUSE_SETXATTR) {
    // The mount does not ask for the longer form.
    const auto set = parts.take<fuse_setxattr_in>(FUSE_COMPAT_SETXATTR_IN_SIZE);
    question.length = set.size;
    question.flags = set.flags;
  } else if (question.opcode != FUSE_REMOVEXATTR) {
    question.length = parts.take<fuse_getxattr_in>().size;
  }
  if (question.opcode != FUSE_LISTXATTR) question.to = parts.take_name();
}

void note_range(const auto& request, uint64_t length, uint32_t flags, Question& question) {
  question.handle = request.fh;
  question.offset = request.offset;
  question.length = length;
  question.flags = flags;
}

void read_about_inode(Parts parts, Question& question) {
  switch (question.opcode) {
    case FUSE_READ:
    case FUSE_READDIR: {
      const auto read = parts.take<fuse_read_in>();
      return note_range(read, read.size, read.flags, question);
    }
    case FUSE_WRITE: {
      const auto write = parts.take<fuse_write_in>();
      return note_range(write, write.size, write.flags, question);
    }
    case FUSE_FALLOCATE: {
      const auto allocate = parts.take<fuse_fallocate_in>();
      return note_range(allocate, allocate.length, allocate.mode, question);
    }
    case FUSE_LSEEK: {
      const auto seek = parts.take<fuse_lseek_in>();
      return note_range(seek, 0, seek.whence, question);
    }
    case FUSE_OPEN:
    case FUSE_OPENDIR:
      question.flags = parts.take<fuse_open_in>().flags;
      break;
    case FUSE_GETATTR:
      if (const auto get = parts.take<fuse_getattr_in>(); get.getattr_flags & FUSE_GETATTR_FH) {
        question.handle = get.fh;
      }
      break;
    case FUSE_SETATTR: {
      const auto set = parts.take<fuse_setattr_in>();
      question.flags = set.valid;
      if (set.valid & FATTR_FH) question.handle = set.fh;
      break;
    }
    case FUSE_FSYNC:
    case FUSE_FSYNCDIR: {
      const auto sync = parts.take<fuse_fsync_in>();
      question.handle = sync.fh;
      question.flags = sync.fsync_flags;
      break;
    }
    case FUSE_FLUSH:
    case FUSE_RELEASE:
    case FUSE_RELEASEDIR:
    case FUSE_GETLK:
    case FUSE_SETLK:
    case FUSE_SETLKW:
    case FUSE_IOCTL:
      question.handle = parts.take<uint64_t>();  // Each of these starts with it.
      break;
    case FUSE_LINK:
      question.to_node = std::exchange(question.node, parts.take<fuse_link_in>().oldnodeid);
      question.to = parts.take_name();
      break;
    default:
      break;
  }
}

}  // namespace

Question read_question(std::string_view message) {
  Parts parts(message);
  const auto header = parts.take<fuse_in_header>();
  Question question{.opcode = header.opcode,
                    .uid = header.uid,
                    .thread = static_cast<pid_t>(header.pid),
                    .node = header.nodeid};
  switch (header.opcode) {
    case FUSE_LOOKUP:
    case FUSE_MKNOD:
    case FUSE_MKDIR:
    case FUSE_CREATE:
    case FUSE_SYMLINK:
    case FUSE_UNLINK:
    case FUSE_RMDIR:
    case FUSE_RENAME:
    case FUSE_RENAME2:
      read_about_name(parts, question);
      break;
    case FUSE_SETXATTR:
    case FUSE_GETXATTR:
    case FUSE_LISTXATTR:
    case FUSE_REMOVEXATTR:
      read_about_xattr(parts, question);
      break;
    default:
      read_about_inode(parts, question);
  }
  return question;
}

}  // namespace weft::fuse
