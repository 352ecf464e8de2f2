#include "client/gpu/attachments.h"

#include "common/layout/checksum.h"

namespace weft::gpu {
namespace {

using api::Direction;
using api::Exposure;
using api::Path;

class StagedExposure final : public Exposure {
 public:
  StagedExposure(Device& device, std::span<char> range, BufferRef buffer)
      : device_(device), range_(range), buffer_(std::move(buffer)) {}

  [[nodiscard]] RemoteBuffer remote() const override { return buffer_->remote(); }

  Task<Status> checksum(uint64_t offset, std::span<uint64_t> sums) override {
    checksum_blocks(offset, staged(), sums);
    co_return {};
  }

  Task<Status> deliver() override {
    return device_.copy_to_device(range_.data(), staged(), buffer_);
  }

 private:
  [[nodiscard]] std::string_view staged() const { return {buffer_->data(), range_.size()}; }

  Device& device_;
  std::span<char> range_;
  BufferRef buffer_;
};

class StagedAttachment : public api::Attachment {
 public:
  StagedAttachment(Device& device, char* memory) : device_(device), memory_(memory) {}

  Task<Result<std::unique_ptr<Exposure>>> expose(uint64_t place, size_t length,
                                                 Direction direction) override {
    WEFT_CO_ASSIGN(BufferRef buffer, co_await device_.take_buffer());
    if (direction == Direction::write) {
      WEFT_CO_TRY(co_await device_.copy_to_host(buffer->first(length), memory_ + place, buffer));
    }
    co_return std::make_unique<StagedExposure>(device_, std::span(memory_ + place, length),
                                               std::move(buffer));
  }

  // These are small, and the driver takes small copies from any memory. Each has bytes of its own,
  // since a copy outlives the task that asked for it at a deadline.
  Task<Status> copy_in(uint64_t place, std::string_view bytes) override {
    const auto kept = std::make_shared<const std::string>(bytes);
    return device_.copy_to_device(memory_ + place, *kept, kept);
  }

  Task<Status> copy_out(uint64_t place, std::span<char> bytes) override {
    const auto kept = std::make_shared<std::string>(bytes.size(), '\0');
    WEFT_CO_TRY(co_await device_.copy_to_host(*kept, memory_ + place, kept));
    kept->copy(bytes.data(), bytes.size());
    co_return {};
  }

  [[nodiscard]] Path exposed_path() const override { return Path::staged; }
  [[nodiscard]] Path copied_path() const override { return Path::staged; }

 protected:
  Device& device_;
  char* memory_;
};

class DirectExposure final : public Exposure {
 public:
  DirectExposure(Device& device, cuda::Function kernel, std::span<char> range, RemoteBuffer remote,
                 Direction direction)
      : device_(device), kernel_(kernel), range_(range), remote_(remote), direction_(direction) {}

  [[nodiscard]] RemoteBuffer remote() const override { return remote_; }

  Task<Status> checksum(uint64_t offset, std::span<uint64_t> sums) override {
    return device_.checksum(kernel_, offset, range_, direction_ == Direction::read, sums);
  }

  // The kernel has seen the bytes, so any later work will.
  Task<Status> deliver() override { co_return {}; }

 private:
  Device& device_;
  cuda::Function kernel_;
  std::span<char> range_;
  RemoteBuffer remote_;
  Direction direction_;
};

// Bytes that travel in messages are still staged, and are counted so.
class DirectAttachment final : public StagedAttachment {
 public:
  DirectAttachment(Device& device, char* memory, std::shared_ptr<const Region> region,
                   cuda::Function kernel, bool strict)
      : StagedAttachment(device, memory),
        region_(std::move(region)),
        kernel_(kernel),
        strict_(strict) {}

  Task<Result<std::unique_ptr<Exposure>>> expose(uint64_t place, size_t length,
                                                 Direction direction) override {
    const std::span range(memory_ + place, length);
    co_return std::make_unique<DirectExposure>(device_, kernel_, range,
                                               region_->remote(range.data()), direction);
  }

  Task<Status> copy_in(uint64_t place, std::string_view bytes) override {
    return strict_ ? refuse() : StagedAttachment::copy_in(place, bytes);
  }

  Task<Status> copy_out(uint64_t place, std::span<char> bytes) override {
    return strict_ ? refuse() : StagedAttachment::copy_out(place, bytes);
  }

  [[nodiscard]] Path exposed_path() const override { return Path::direct; }

 private:
  static Task<Status> refuse() {
    co_return fail(EOPNOTSUPP,
                   "strict mode has no direct path to a file that lives in its inode, as those of "
                   "up to {} KiB do",
                   max_inline_size / kib);
  }

  std::shared_ptr<const Region> region_;
  cuda::Function kernel_;
  bool strict_;
};

}  // namespace

std::unique_ptr<api::Attachment> attach_staged(Device& device, char* memory) {
  return std::make_unique<StagedAttachment>(device, memory);
}

std::unique_ptr<api::Attachment> attach_direct(Device& device, char* memory,
                                               std::shared_ptr<const Region> region,
                                               cuda::Function kernel, bool strict) {
  return std::make_unique<DirectAttachment>(device, memory, std::move(region), kernel, strict);
}

}  // namespace weft::gpu
