#include "common/metrics/source.h"

#include <utility>

namespace weft::metrics {
namespace {

thread_local Link sources;

}  // namespace

Source::Source(std::function<void(Sheet&)> write) : write_(std::move(write)) {
  sources.push_back(*this);
}

void Source::write_all(Sheet& sheet) {
  for (Link* link = &sources.front(); link != &sources; link = &link->front()) {
    static_cast<Source*>(link)->write_(sheet);
  }
}

}  // namespace weft::metrics
