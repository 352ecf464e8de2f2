// Traces, as "weft replay" reads and plans them.
#include <sstream>

#include "tests/fuzz/targets/targets.h"
#include "tools/replay/order.h"
#include "tools/replay/planner.h"
#include "tools/replay/reader.h"

namespace weft::fuzz {
namespace {

using replay::Op;

std::vector<std::string> seeds() {
  return {R"({"op":"read","path":"/a/b","offset":5,"length":9,"tid":1,"time_ns":1e3})",
          R"({"op":"create","path":"/a/b","handle":1,"inode":2,"flags":193,"mode":33188}
{"op":"write","handle":1,"inode":2,"length":3,"tid":2,"more":[{"op":0}]}
{"op":"rename","path":"/a","to":"/c"}
{"op":"read","path":"/c/b","length":8}
{"op":"rmdir","path":"/c"}
{"op":"release","handle":1,"inode":2})",
          R"({"kind":"dropped","count":2}
{"op":"symlink","path":"/a","to":"../b"}
{"op":"link","path":"/a","to_hex":"2fff"}
{"op":"lookup","path":"/a/b","result":"ENOENT"}
{"op":"getxattr","path":"/a","to":"user.a"}
{"op":"rename","path":"/a","to":"/b","flags":2})"};
}

bool stays_inside(const std::string& path) {
  return !path.starts_with('/') && !path.contains('\0') && !("/" + path + "/").contains("/../");
}

bool run(std::string_view input) {
  std::array<bool, 2> open{};
  replay::Order order(2);
  replay::Planner planner({.slots = open.size(), .filter_bits = 64}, [&](const replay::Step& step) {
    WEFT_ASSERT(stays_inside(step.path));
    if (has_two_paths(step.op) || step.op == Op::symlink) WEFT_ASSERT(stays_inside(step.to));
    if (step.slot != replay::no_slot) {
      WEFT_ASSERT(open.at(step.slot) != opens(step.op));
      open.at(step.slot) = !closes(step.op);
    }
    order.place(step);
  });
  std::istringstream trace{std::string(input)};
  const auto read =
      replay::read_trace(trace, [&](replay::Step step) { return planner.take(std::move(step)); });
  if (!read) WEFT_ASSERT(read.error().cause.starts_with("line "));
  for (const replay::Prop& prop : planner.finish().props) WEFT_ASSERT(stays_inside(prop.path));
  WEFT_ASSERT(!open[0] && !open[1]);
  return read.has_value();
}

}  // namespace

Target trace_file() {
  return {.name = "trace_file", .quick_runs = 10000, .seeds = seeds, .run = run};
}

}  // namespace weft::fuzz
