#include "tools/check/backup_file.h"

#include <fcntl.h>
#include <sys/stat.h>

#include <array>
#include <cstring>

#include "common/cluster/ids.h"
#include "common/layout/checksum.h"
#include "common/posix/read.h"
#include "common/posix/write.h"
#include "tools/host/files.h"

namespace weft::check {
namespace {

constexpr std::string_view magic = "WEFTMETA";
constexpr uint64_t format_version = 1;
constexpr uint64_t max_frame_size = mib;

static_assert(std::endian::native == std::endian::little);

template <size_t count>
std::string_view bytes_of(const std::array<uint64_t, count>& numbers) {
  return {reinterpret_cast<const char*>(numbers.data()), sizeof numbers};
}

// Each frame's checksum covers all before it, so none can be dropped, repeated or moved.
uint64_t next_in_chain(uint64_t chain, std::string_view frame) {
  return checksum(bytes_of(std::array{chain, checksum(frame)}));
}

class Reader {
 public:
  Reader(const std::string& path, Descriptor file) : path_(path), file_(std::move(file)) {}

  Status check_start() {
    WEFT_ASSIGN(const std::string start, read(magic.size()));
    if (start != magic) return fail(EINVAL, "{} is not a Weft backup", path_);
    WEFT_ASSIGN(const uint64_t version, number());
    if (version == format_version) return {};
    return fail(EPROTONOSUPPORT, "{} has format version {}, and this weft reads {}", path_, version,
                format_version);
  }

  Result<pb::BackupFrame> frame() {
    WEFT_ASSIGN(const uint64_t size, number());
    WEFT_ASSIGN(const uint64_t expected, number());
    if (size > max_frame_size) return damaged();
    WEFT_ASSIGN(const std::string bytes, read(size));
    if (bytes.size() < size) return cut_short();
    chain_ = next_in_chain(chain_, bytes);
    pb::BackupFrame parsed;
    if (chain_ != expected || !parsed.ParseFromString(bytes)) return damaged();
    return parsed;
  }

  Status check_end() {
    WEFT_ASSIGN(const std::string rest, read(1));
    if (!rest.empty()) return damaged();
    return {};
  }

  [[nodiscard]] Failure damaged() const {
    return fail(EBADMSG, "{} is damaged before byte {}", path_, offset_);
  }

 private:
  [[nodiscard]] Failure cut_short() const {
    return fail(EBADMSG, "{} is cut short, at byte {}", path_, offset_);
  }

  // Fewer only at the end of the file.
  Result<std::string> read(size_t size) {
    WEFT_ASSIGN(std::string bytes, read_up_to(file_, size, "cannot read " + path_));
    offset_ += bytes.size();
    return bytes;
  }

  Result<uint64_t> number() {
    uint64_t value = 0;
    WEFT_ASSIGN(const std::string bytes, read(sizeof value));
    if (bytes.size() < sizeof value) return cut_short();
    std::memcpy(&value, bytes.data(), sizeof value);
    return value;
  }

  const std::string& path_;
  Descriptor file_;
  uint64_t offset_ = 0;
  uint64_t chain_ = 0;
};

}  // namespace

BackupWriter::~BackupWriter() {
  if (!draft_.empty()) ::unlink(draft_.c_str());
}

Status BackupWriter::open() {
  WEFT_ASSIGN(path_, resolve_path(path_));
  // A rename would put the backup in place of a device or a pipe.
  if (struct stat found{}; ::stat(path_.c_str(), &found) == 0 && !S_ISREG(found.st_mode)) {
    return fail(EINVAL, "{} is not a regular file", path_);
  }
  std::string draft = path_ + ".XXXXXX";
  file_ = Descriptor(::mkostemp(draft.data(), O_CLOEXEC));  // With mode 0600.
  if (!file_) return fail_errno("cannot create " + path_);
  draft_ = std::move(draft);
  return write(std::string(magic).append(bytes_of(std::array{format_version})));
}

Status BackupWriter::add(const pb::BackupFrame& frame) {
  const std::string bytes = frame.SerializeAsString();
  WEFT_ASSERT(bytes.size() <= max_frame_size);
  chain_ = next_in_chain(chain_, bytes);
  return write(std::string(bytes_of(std::array<uint64_t, 2>{bytes.size(), chain_})) + bytes);
}

Status BackupWriter::finish() {
  pb::BackupFrame end;
  end.mutable_end();
  WEFT_TRY(add(end));
  if (::fsync(file_.get()) != 0) return fail_errno("cannot write " + path_);
  WEFT_TRY(rename_durably(draft_, path_));
  draft_.clear();
  return {};
}

Status BackupWriter::write(std::string_view bytes) {
  size_ += bytes.size();
  return write_all(file_.get(), bytes, "cannot write " + path_);
}

Result<pb::BackupFrame::Header> read_backup(
    const std::string& path, const std::function<Status(const pb::BackupFrame::Records&)>& visit) {
  Descriptor file(::open(path.c_str(), O_RDONLY | O_NONBLOCK | O_CLOEXEC));
  if (!file) return fail_errno("cannot open " + path);
  if (struct stat found{}; ::fstat(file.get(), &found) != 0 || !S_ISREG(found.st_mode)) {
    return fail(EINVAL, "{} is not a regular file", path);
  }
  Reader reader(path, std::move(file));
  WEFT_TRY(reader.check_start());
  WEFT_ASSIGN(const pb::BackupFrame first, reader.frame());
  const uint32_t shards = first.header().shards();
  if (shards == 0 || shards > max_shards) return reader.damaged();
  while (true) {
    WEFT_ASSIGN(const pb::BackupFrame frame, reader.frame());
    if (frame.has_end()) break;
    if (!frame.has_records() || frame.records().shard() >= shards) return reader.damaged();
    WEFT_TRY(visit(frame.records()));
  }
  WEFT_TRY(reader.check_end());
  return first.header();
}

}  // namespace weft::check
