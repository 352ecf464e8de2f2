#include "tools/exporter/exposition.h"

#include <prometheus/text_serializer.h>

#include <limits>

#include "common/runtime/printable.h"

namespace weft {
namespace {

using metrics::Family;
using metrics::Latency;
using prometheus::ClientMetric;

prometheus::MetricType type_of(Family::Kind kind) {
  if (kind == Family::Kind::counter) return prometheus::MetricType::Counter;
  if (kind == Family::Kind::gauge) return prometheus::MetricType::Gauge;
  return prometheus::MetricType::Histogram;
}

ClientMetric::Histogram histogram_of(const Latency& latency) {
  ClientMetric::Histogram histogram{.sample_sum = latency.seconds};
  for (size_t i = 0; i < latency.buckets.size(); ++i) {
    histogram.sample_count += latency.buckets.at(i);
    histogram.bucket.push_back({.cumulative_count = histogram.sample_count,
                                .upper_bound = i < Latency::bounds.size()
                                                   ? in_seconds(Latency::bounds.at(i))
                                                   : std::numeric_limits<double>::infinity()});
  }
  return histogram;
}

// The library escapes what the format needs, but one byte that is not UTF-8 fails a whole scrape.
void add_labels(ClientMetric& metric, const metrics::Labels& labels) {
  for (const auto& [name, value] : labels) {
    metric.label.push_back({.name = std::string(name), .value = printable(value)});
  }
}

}  // namespace

metrics::Labels identity_labels(const std::string& cluster, NodeId node) {
  const bool mount = role_of(node) == Role::client;
  return {{"cluster", cluster},
          {"role", mount ? "mount" : name_of(role_of(node))},
          {"service", mount ? "mount" : name_of(node)}};
}

std::string exposition_of(const metrics::Sheet& sheet, const metrics::Labels& identity) {
  std::vector<prometheus::MetricFamily> families;
  for (const auto& [name, column] : sheet.columns()) {
    prometheus::MetricFamily family{.name = std::string(name),
                                    .help = std::string(column.family.help),
                                    .type = type_of(column.family.kind)};
    for (const auto& [labels, sample] : column.samples) {
      ClientMetric& metric = family.metric.emplace_back();
      add_labels(metric, identity);
      add_labels(metric, labels);
      metric.counter.value = metric.gauge.value = sample.value;
      if (column.family.kind == Family::Kind::histogram) {
        metric.histogram = histogram_of(sample.latency);
      }
    }
    families.push_back(std::move(family));
  }
  return prometheus::TextSerializer().Serialize(families);
}

}  // namespace weft
