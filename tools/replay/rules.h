#pragma once

#include "common/runtime/result.h"
#include "tools/replay/step.h"

// What can be said of a step by itself.
namespace weft::replay {

bool truncates(const Step& step);

// Whether a link's or a rename's two paths are the same, or one is below the other.
bool paths_overlap(const Step& step);

// In the words of the report.
std::optional<std::string_view> reason_to_skip(const Step& step);
inline constexpr std::string_view path_unknown = "path unknown";

// Refuses what no filesystem could have done.
Status check_possible(const Step& step);

// A symlink's content, at the same length, that leads only down wherever it is moved.
std::string confined(std::string content);

}  // namespace weft::replay
