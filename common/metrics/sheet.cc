#include "common/metrics/sheet.h"

#include <algorithm>
#include <cstring>

namespace weft::metrics {
namespace {

// These are counted from zero, since Prometheus sees no increase in a series that has just begun.
constexpr std::array faults{EIO, EBADMSG, ETIMEDOUT, ENOSPC, EDQUOT};

std::string name_of_errno(int code) {
  const char* name = ::strerrorname_np(code);
  return name != nullptr ? name : std::to_string(code);
}

}  // namespace

void Sheet::add_sample(const Family& family, Labels labels, const Sample& sample) {
  Column& column = columns_.try_emplace(family.name, Column{.family = family}).first->second;
  Sample& sum = column.samples[std::move(labels)];
  sum.value += sample.value;
  sum.latency.seconds += sample.latency.seconds;
  for (size_t i = 0; i < sum.latency.buckets.size(); ++i) {
    sum.latency.buckets[i] += sample.latency.buckets[i];
  }
}

void Sheet::add(const Family& family, double value, Labels labels) {
  add_sample(family, std::move(labels), {.value = value});
}

void Sheet::add(const MeterFamilies& families, const Meters& meters) {
  for (const int code : faults) add(families.faults, 0, {{"error", name_of_errno(code)}});
  for (const auto& [number, meter] : meters.all()) {
    if (meter.begun == 0) continue;
    const Labels::value_type name(families.label, meter.name);
    add_sample(families.duration, {name}, {.latency = meter.latency});
    add(families.running, meter.running, {name});
    for (const auto& [code, count] : meter.errors) {
      const Labels::value_type error("error", name_of_errno(code));
      add(families.errors, count, {name, error});
      if (std::ranges::count(faults, code) > 0) add(families.faults, count, {error});
    }
  }
}

void Sheet::add(const Sheet& other) {
  for (const auto& [name, column] : other.columns_) {
    for (const auto& [labels, sample] : column.samples) add_sample(column.family, labels, sample);
  }
}

}  // namespace weft::metrics
