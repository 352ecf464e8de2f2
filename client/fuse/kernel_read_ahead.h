#pragma once

#include <cstdint>
#include <string>

#include <fmt/format.h>

// Mapped files are read in requests of the kernel's read-ahead, which only root can raise.
namespace weft::fuse {

// With less, a mapped file is read at half the rate, since the kernel waits for each window.
inline constexpr uint64_t kernel_read_ahead_kb = 8192;

// The file that holds it, for the mount with this device number.
inline std::string kernel_read_ahead_file(uint32_t device_major, uint32_t device_minor) {
  return fmt::format("/sys/class/bdi/{}:{}/read_ahead_kb", device_major, device_minor);
}

}  // namespace weft::fuse
