#pragma once

#include <string>

#include "common/runtime/descriptor.h"
#include "tools/sweep/results.h"

namespace weft::sweep {

// Every trial that has run in a directory, a line of JSON each. It only grows, so a changed grid
// loses nothing.
class Journal {
 public:
  // Makes the directory, whose path is absolute, and keeps other sweeps out of it. It refuses one
  // that holds files but no sweep's lock, since a sweep replaces and removes files there.
  static Result<Journal> open(const std::string& dir);

  // Gives the runs their earlier successes, and says how many others there are.
  Result<size_t> recall(Results& results) const;

  // Returns once it is synced.
  Status record(const Results& results, const Run& run) const;

  [[nodiscard]] const std::string& path() const { return path_; }

 private:
  Journal(std::string path, Descriptor file, Descriptor lock)
      : path_(std::move(path)), file_(std::move(file)), lock_(std::move(lock)) {}

  std::string path_;
  Descriptor file_;
  Descriptor lock_;
};

}  // namespace weft::sweep
