#include "tools/replay/script.h"

#include <unistd.h>

#include <cstdlib>

#include "tools/replay/reader.h"

namespace weft::replay {
namespace {

// Its two strings follow it.
struct Header {
  Numbers numbers;
  size_t path_bytes = 0;
  size_t to_bytes = 0;
};
static_assert(std::is_trivially_copyable_v<Header>);

std::string temporary_directory() {
  const char* chosen = std::getenv("TMPDIR");
  return chosen != nullptr && *chosen != '\0' ? chosen : "/tmp";
}

Failure cannot_store() {
  return fail_errno("cannot write a temporary file in " + temporary_directory() + " (TMPDIR)");
}

}  // namespace

Result<Script> Script::compile(std::istream& trace, int slots) {
  Script script;
  script.slots_ = slots;
  std::string name = temporary_directory() + "/weft-script-XXXXXX";
  const int fd = ::mkstemp(name.data());
  if (fd < 0) return cannot_store();
  ::unlink(name.c_str());
  script.file_.reset(::fdopen(fd, "w+"));
  std::FILE* file = script.file_.get();
  if (file == nullptr) return cannot_store();

  Planner planner({.slots = slots}, [&](const Step& step) {
    const Header header{step, step.path.size(), step.to.size()};
    std::fwrite(&header, sizeof header, 1, file);
    std::fwrite(step.path.data(), 1, step.path.size(), file);
    std::fwrite(step.to.data(), 1, step.to.size(), file);
    ++script.steps_left_;
  });
  const auto take = [&](Step step) -> Status {
    WEFT_TRY(planner.take(std::move(step)));
    if (std::ferror(file) != 0) return cannot_store();
    return {};
  };
  WEFT_ASSIGN(script.dropped_, read_trace(trace, take));
  script.plan_ = planner.finish();
  if (script.plan_.operations == 0) return fail(EINVAL, "has no operation to play");
  if (std::ferror(file) != 0 || std::fseek(file, 0, SEEK_SET) != 0) return cannot_store();
  return script;
}

Result<std::optional<Step>> Script::next() {
  if (steps_left_ == 0) return std::nullopt;
  --steps_left_;
  const auto load = [&](void* into, size_t bytes) -> Status {
    if (std::fread(into, 1, bytes, file_.get()) == bytes) return {};
    return fail(EIO, "cannot read a temporary file in {}", temporary_directory());
  };
  Header header;
  WEFT_TRY(load(&header, sizeof header));
  Step step{header.numbers, std::string(header.path_bytes, 0), std::string(header.to_bytes, 0)};
  WEFT_TRY(load(step.path.data(), step.path.size()));
  WEFT_TRY(load(step.to.data(), step.to.size()));
  return step;
}

}  // namespace weft::replay
