#pragma once

#include <fcntl.h>

#include <algorithm>
#include <random>

#include <gtest/gtest.h>

#include "client/api/weft.h"
#include "client/gpu/allocation.h"
#include "common/runtime/units.h"
#include "local_cluster.h"

// These tests know the driver only as an application does, so they run on a real one too.
namespace weft::gpu {

// The one that main() has started.
LocalCluster& cluster();

#define ASSERT_WEFT(call) ASSERT_EQ(call, 0) << weft_error()

inline std::string noise(size_t size, uint64_t seed) {
  std::mt19937_64 random(seed);
  std::vector<uint64_t> words((size / 8) + 1);
  for (uint64_t& word : words) word = random();
  return {reinterpret_cast<const char*>(words.data()), size};
}

inline uint64_t counter(const std::string& name) {
  uint64_t value = 0;
  EXPECT_EQ(weft_counter(name.c_str(), &value), 0) << weft_error();
  return value;
}

inline testing::AssertionResult same_bytes(std::string_view got, std::string_view expected) {
  if (got == expected) return testing::AssertionSuccess();
  return testing::AssertionFailure()
         << "of " << got.size() << " bytes, with " << expected.size() << " expected, byte "
         << std::ranges::mismatch(got, expected).in1 - got.begin() << " is the first to differ";
}

// Memory, for as long as it is registered.
class Registered : Pinned {
 public:
  explicit Registered(std::span<char> memory, uint32_t flags = 0) {
    EXPECT_EQ(weft_register(memory.data(), memory.size(), flags, &buffer_), 0) << weft_error();
  }
  ~Registered() { EXPECT_EQ(weft_unregister(buffer_), 0) << weft_error(); }

  operator weft_buffer() const { return buffer_; }  // NOLINT(google-explicit-constructor)

 private:
  weft_buffer buffer_ = 0;
};

// A connection, and an open file of the test's own.
class Files : public testing::Test {
 protected:
  void SetUp() override { file_ = open_through(cluster().config(), "file"); }

  void TearDown() override {
    for (const weft_file file : files_) EXPECT_EQ(weft_close(file), 0) << weft_error();
    for (const auto& [config, connection] : connections_) weft_disconnect(connection);
  }

  weft_file open_through(const std::string& config, std::string_view name) {
    weft_cluster& connection = connections_[config];
    if (connection == 0) EXPECT_EQ(weft_connect(config.c_str(), &connection), 0) << weft_error();
    const std::string path =
        fmt::format("/{}.{}", testing::UnitTest::GetInstance()->current_test_info()->name(), name);
    EXPECT_EQ(weft_open(connection, path.c_str(), O_RDWR | O_CREAT, 0644, &files_.emplace_back()),
              0)
        << weft_error();
    return files_.back();
  }

  // Both go through host memory.
  void store(uint64_t offset, std::string bytes) const {
    EXPECT_EQ(weft_write(file_, offset, Registered(bytes), 0, bytes.size()), std::ssize(bytes))
        << weft_error();
  }
  [[nodiscard]] std::string stored() const {
    std::string bytes(std::max<int64_t>(weft_size(file_), 0), '?');
    EXPECT_EQ(weft_read(file_, 0, Registered(bytes), 0, bytes.size()), std::ssize(bytes))
        << weft_error();
    return bytes;
  }

  weft_file file_ = 0;

 private:
  std::map<std::string, weft_cluster> connections_;
  std::vector<weft_file> files_;
};

// The same, and GPU memory that is full of `blank`.
class Gpu : public Files {
 protected:
  static constexpr size_t memory_size = 3 * mib;
  static constexpr char blank = '\xA5';

  void SetUp() override {
    Files::SetUp();
    auto allocated = OwnedMemory::allocate(0, memory_size);
    ASSERT_TRUE(allocated) << allocated.error().message();
    memory_ = *std::move(allocated);
    scope_.emplace(memory_->context());
    clear();
  }

  // "direct" or "staged": what $WEFT_TEST_GPU_PATH demands, or else what "weft gpu check" finds.
  static const std::string& path();

  // Strict where it can be, so that even small transfers take the path under test.
  static uint32_t path_flags() { return path() == "direct" ? WEFT_STRICT : 0; }

  void clear() { ASSERT_TRUE(memory_->write(0, std::string(memory_size, blank))); }

  // It waits for no work but its own copy, so it sees only what has been delivered.
  static std::string bytes_of(std::span<char> memory) {
    std::string bytes(memory.size(), '?');
    EXPECT_EQ(
        driver()->copy_to_host(bytes.data(), as_pointer(memory.data()), bytes.size(), nullptr),
        cuda::Code::success);
    EXPECT_EQ(driver()->synchronize_stream(nullptr), cuda::Code::success);
    return bytes;
  }

  // That the memory has these bytes at that place, and is blank elsewhere.
  [[nodiscard]] testing::AssertionResult holds(size_t place, std::string_view bytes) const {
    return same_bytes(bytes_of(memory_->span()),
                      std::string(memory_size, blank).replace(place, bytes.size(), bytes));
  }

  std::unique_ptr<OwnedMemory> memory_;
  std::optional<ContextScope> scope_;
};

// What "weft gpu check --json" prints about the cluster, under these settings of its environment.
std::string run_check(std::string_view environment = "");

}  // namespace weft::gpu
