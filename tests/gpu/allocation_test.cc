#include <dlfcn.h>
#include <sys/wait.h>

#include <gmock/gmock.h>

#include "gpu_fixture.h"
#include "more_cuda.h"

namespace weft::gpu {
namespace {

using cuda::Code;
using testing::HasSubstr;

#define WEFT_CUDA_LOOK_UP(name, symbol, suffix, ...)                   \
  Code (*name)(__VA_ARGS__) = reinterpret_cast<Code (*)(__VA_ARGS__)>( \
      ::dlsym(::dlopen("libcuda.so.1", RTLD_NOW), #symbol #suffix));
struct MoreCalls {
  WEFT_MORE_CUDA_CALLS(WEFT_CUDA_LOOK_UP)  // NOLINT(bugprone-macro-parentheses)
};

std::span<char> span_at(cuda::Pointer start, size_t size) {
  return {reinterpret_cast<char*>(start), size};
}

// It is the program's first test, so nothing has started CUDA yet.
TEST_F(Files, HostMemoryNeitherLoadsNorStartsCuda) {
  const std::string data = noise(100000, 20);
  const bool preloaded = driver_is_loaded();
  store(0, data);
  EXPECT_EQ(driver_is_loaded(), preloaded);

  ASSERT_TRUE(driver());
  EXPECT_TRUE(same_bytes(stored(), data));
  int count = 0;
  EXPECT_EQ(driver()->device_count(&count), Code::not_initialized);
}

class GpuMemory : public Gpu {
 protected:
  // Reads the file into that memory, and requires that its bytes count for that path.
  void expect_read(std::span<char> memory, const std::string& by) const {
    const uint64_t before = counter(by + "_read_bytes");
    ASSERT_EQ(weft_read(file_, 0, Registered(memory), 0, memory.size()), memory.size())
        << weft_error();
    EXPECT_EQ(counter(by + "_read_bytes") - before, memory.size());
    const std::string got =
        by == "host" ? std::string(memory.data(), memory.size()) : bytes_of(memory);
    EXPECT_TRUE(same_bytes(got, data_.substr(0, memory.size())));
  }

  void SetUp() override {
    Gpu::SetUp();
    store(0, data_);
  }

  const std::string data_ = noise(200000, 21);
};

TEST_F(GpuMemory, ABufferMayBePartOfAnAllocationButNotLeaveIt) {
  expect_read(memory_->span().subspan(12345, data_.size()), path());
  expect_read(memory_->span().last(data_.size()), path());

  weft_buffer buffer = 0;
  EXPECT_EQ(weft_register(memory_->span().data() + 1, gib, 0, &buffer), -EFAULT);
  EXPECT_THAT(weft_error(), HasSubstr("its allocation ends"));
}

TEST_F(GpuMemory, AnAddressThatIsFreedAndReusedGetsANewRegistration) {
  for (int round = 0; round < 3; ++round) {
    const auto fresh = OwnedMemory::allocate(0, data_.size());
    ASSERT_TRUE(fresh);
    ASSERT_TRUE((*fresh)->write(0, std::string(data_.size(), blank)));
    expect_read((*fresh)->span(), path());
  }
}

TEST_F(GpuMemory, PinnedMemoryIsTheHosts) {
  void* pinned = nullptr;
  ASSERT_EQ(driver()->allocate_pinned(&pinned, data_.size(), 0), Code::success);
  expect_read({static_cast<char*>(pinned), data_.size()}, "host");
  driver()->free_pinned(pinned);
}

TEST_F(GpuMemory, ManagedMemoryIsAlwaysStaged) {
  cuda::Pointer start = 0;
  ASSERT_EQ(MoreCalls().allocate_managed(&start, data_.size(), cuda::attach_global), Code::success);
  const std::span memory = span_at(start, data_.size());
  expect_read(memory, "staged");
  {
    const Registered strict(memory, WEFT_STRICT);
    EXPECT_EQ(weft_read(file_, 0, strict, 0, data_.size()), -EOPNOTSUPP);
    EXPECT_THAT(weft_error(), HasSubstr("managed"));
  }
  driver()->free(start);
}

// As PyTorch's expandable segments are. The range stays until the process ends.
TEST_F(GpuMemory, ABufferMaySpanTheMappedPiecesOfAReservedRange) {
  constexpr size_t piece = 2 * mib;
  const MoreCalls calls;
  cuda::Pointer start = 0;
  ASSERT_EQ(calls.reserve(&start, 3 * piece, 0, 0, 0), Code::success);
  const cuda::PhysicalProperties properties{.rdma_capable = path() == "direct"};
  const cuda::AccessRule rule;
  for (const cuda::Pointer at : {start, start + piece}) {
    cuda::Id physical = 0;
    ASSERT_EQ(calls.create_physical(&physical, piece, &properties, 0), Code::success);
    ASSERT_EQ(calls.map(at, piece, 0, physical, 0), Code::success);
    ASSERT_EQ(calls.set_access(at, piece, &rule, 1), Code::success);
  }
  expect_read(span_at(start + piece - 70001, data_.size()), path());

  weft_buffer buffer = 0;
  EXPECT_EQ(weft_register(span_at(start, 0).data(), (2 * piece) + 1, 0, &buffer), -EFAULT);
  EXPECT_THAT(weft_error(), HasSubstr("no memory mapped at byte 4194304"));
}

TEST_F(GpuMemory, AForkedChildKeepsHostMemoryAndIsToldThatGpuMemoryIsGone) {
  const Registered inherited(memory_->span());
  ASSERT_EQ(weft_read(file_, 0, inherited, 0, data_.size()), data_.size()) << weft_error();
  std::fflush(nullptr);
  const pid_t child = ::fork();
  if (child == 0) {
    EXPECT_EQ(weft_read(file_, 0, inherited, 0, 1), -EBADF);
    EXPECT_THAT(weft_error(), HasSubstr("fork"));
    weft_buffer buffer = 0;
    EXPECT_EQ(weft_register(memory_->span().data(), memory_size, 0, &buffer), -EFAULT);
    EXPECT_THAT(weft_error(), HasSubstr("fork"));
    EXPECT_TRUE(same_bytes(stored(), data_));
    std::fflush(nullptr);
    ::_exit(HasFailure() ? 1 : 0);
  }
  int status = 1;
  ASSERT_EQ(::waitpid(child, &status, 0), child);
  EXPECT_EQ(status, 0);
  expect_read(memory_->span().last(data_.size()), path());
}

}  // namespace
}  // namespace weft::gpu
