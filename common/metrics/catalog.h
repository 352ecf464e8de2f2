#pragma once

#include <cstdint>
#include <string_view>

// Every metric, by the name that Prometheus knows. docs/monitoring.md lists them with their labels.
namespace weft::metrics {

struct Family {
  enum class Kind : uint8_t { counter, gauge, histogram };

  Kind kind;
  std::string_view name;
  std::string_view help;
};

constexpr Family counter(std::string_view name, std::string_view help) {
  return {.kind = Family::Kind::counter, .name = name, .help = help};
}
constexpr Family gauge(std::string_view name, std::string_view help) {
  return {.kind = Family::Kind::gauge, .name = name, .help = help};
}
constexpr Family histogram(std::string_view name, std::string_view help) {
  return {.kind = Family::Kind::histogram, .name = name, .help = help};
}

// What a set of meters is shown as.
struct MeterFamilies {
  std::string_view label;  // For each meter's name.
  Family duration;
  Family running;
  Family errors;
  Family faults;
};

// Every process.
inline constexpr MeterFamilies requests{
    .label = "method",
    .duration = histogram("weft_request_duration_seconds",
                          "Requests served, from their arrival to their reply."),
    .running = gauge("weft_requests_running", "Requests that have arrived and have no reply yet."),
    .errors = counter("weft_request_errors_total", "Requests answered with an errno."),
    .faults = counter("weft_request_faults_total", "Those of the errors that mean trouble.")};
inline constexpr MeterFamilies calls{
    .label = "method",
    .duration = histogram("weft_call_duration_seconds",
                          "Calls to other processes, with their queueing and resending."),
    .running = gauge("weft_calls_running", "Calls that wait for their turn or their reply."),
    .errors = counter("weft_call_errors_total", "Calls that ended with an errno."),
    .faults = counter("weft_call_faults_total", "Those of the errors that mean trouble.")};

inline constexpr Family build_info =
    gauge("weft_build_info", "Always 1. Its labels give the version and the provider.");
inline constexpr Family incident_count =
    counter("weft_incidents_total", "Rare events that an operator should hear of.");
inline constexpr Family refused_peers =
    counter("weft_refused_peers_total", "Handshakes and requests refused for their key.");
inline constexpr Family log_events =
    counter("weft_log_events_total", "Events for the log, with those that were suppressed.");
inline constexpr Family reactor_cpu =
    counter("weft_reactor_cpu_seconds_total", "CPU time of each reactor's thread.");
inline constexpr Family process_cpu =
    counter("process_cpu_seconds_total", "CPU time of the whole process.");
inline constexpr Family process_memory =
    gauge("process_resident_memory_bytes", "Resident memory of the process.");
inline constexpr Family process_start =
    gauge("process_start_time_seconds", "When the process started, as Unix time.");

// Storage servers and mounts.
inline constexpr Family buffer_limit =
    gauge("weft_buffer_limit_bytes", "Memory that data in transit may take.");
inline constexpr Family buffer_used =
    gauge("weft_buffer_used_bytes", "Memory that data in transit takes.");

// Storage servers.
inline constexpr Family buffer_waiters =
    gauge("weft_buffer_waiters", "Requests that wait for a buffer.");
inline constexpr Family target_healthy =
    gauge("weft_target_healthy", "1 while the target serves, and 0 once it has failed.");
inline constexpr Family target_used = gauge("weft_target_used_bytes", "Space that chunks take.");
inline constexpr Family target_free =
    gauge("weft_target_free_bytes", "Space that writes may still take.");
inline constexpr Family target_read =
    counter("weft_target_read_bytes_total", "Bytes read for clients.");
inline constexpr Family target_written =
    counter("weft_target_written_bytes_total", "Bytes written for clients, without their copies.");
inline constexpr Family target_healed =
    counter("weft_target_healed_bytes_total", "Bytes copied to other targets, to heal or to move.");
inline constexpr Family target_waiting =
    gauge("weft_target_waiting_requests", "Requests that wait for their turn at the drive.");
inline constexpr Family target_waited =
    counter("weft_target_wait_seconds_total", "Time that requests have waited for their turn.");

// Coordinators and metadata servers.
inline constexpr Family leading =
    gauge("weft_leading", "1 for the coordinator in charge, and for a shard's serving primary.");
inline constexpr Family store_healthy =
    gauge("weft_store_healthy", "0 if the service's store has failed, or etcd cannot be used.");
inline constexpr Family disk_size =
    gauge("weft_disk_size_bytes", "Size of the filesystem that holds the service's dir.");
inline constexpr Family disk_free =
    gauge("weft_disk_free_bytes", "Free space of the filesystem that holds the service's dir.");

// A shard's primary.
inline constexpr Family shard_entries = gauge("weft_shard_entries", "Names on the shard.");
inline constexpr Family shard_inodes = gauge("weft_shard_inodes", "Inodes on the shard.");
inline constexpr Family shard_directories =
    gauge("weft_shard_directories", "Directories on the shard.");
inline constexpr Family shard_sessions = gauge("weft_shard_sessions", "Clients of the shard.");

// The coordinator in charge.
inline constexpr Family map_version =
    gauge("weft_cluster_map_version", "The version of the cluster map.");
inline constexpr Family cluster_groups =
    gauge("weft_cluster_groups", "Groups, by the state of their copies.");
inline constexpr Family cluster_shards =
    gauge("weft_cluster_shards", "Shards, by the state of their copies.");
inline constexpr Family cluster_target_up =
    gauge("weft_cluster_target_up", "0 for a target that is silent or faulty.");
inline constexpr Family cluster_meta_up =
    gauge("weft_cluster_meta_up", "0 for a metadata server that is silent or faulty.");
inline constexpr Family cluster_target_draining =
    gauge("weft_cluster_target_draining", "1 for a target from its drain until it is retired.");
inline constexpr Family cluster_meta_draining = gauge(
    "weft_cluster_meta_draining", "1 for a metadata server from its drain until it is retired.");
inline constexpr Family cluster_used =
    gauge("weft_cluster_used_bytes", "Space that chunks take on all targets, with their copies.");
inline constexpr Family cluster_free =
    gauge("weft_cluster_free_bytes", "Space that writes may still take. Shared space counts once.");

// The object tier's movers, in storage servers.
inline constexpr Family tier_written =
    counter("weft_tier_written_bytes_total", "Bytes sent to object storage.");
inline constexpr Family tier_read =
    counter("weft_tier_read_bytes_total", "Bytes fetched from object storage.");
inline constexpr Family tier_retries =
    counter("weft_tier_retries_total", "Requests to object storage that were made again.");
inline constexpr Family tier_failures =
    counter("weft_tier_failures_total", "Archives, releases and fetches that failed.");

// Mounts.
inline constexpr MeterFamilies operations{
    .label = "operation",
    .duration = histogram("weft_operation_duration_seconds",
                          "Operations that the kernel has asked of the mount."),
    .running = gauge("weft_operations_running", "Operations that have not ended."),
    .errors = counter("weft_operation_errors_total", "Operations that gave a program an errno."),
    .faults = counter("weft_operation_faults_total", "Those of the errors that mean trouble.")};

inline constexpr Family mount_read =
    counter("weft_mount_read_bytes_total", "Bytes that the kernel has read from the mount.");
inline constexpr Family mount_written =
    counter("weft_mount_written_bytes_total", "Bytes that the kernel has written to the mount.");
inline constexpr Family mount_handles =
    gauge("weft_mount_open_handles", "Open files and directories.");
inline constexpr Family mount_cache =
    gauge("weft_mount_metadata_cache_bytes", "Memory that cached names and attributes take.");

inline constexpr Family cache_size =
    gauge("weft_cache_size_bytes", "What the mount's cache drive may hold, or 0 without one.");
inline constexpr Family cache_used = gauge("weft_cache_used_bytes", "What it holds.");
inline constexpr Family cache_reads =
    counter("weft_cache_reads_total", "Reads of up to a chunk, as hits and misses of that cache.");
inline constexpr Family cache_read_bytes =
    counter("weft_cache_read_bytes_total", "The bytes of those reads.");
inline constexpr Family cache_errors =
    counter("weft_cache_errors_total", "Failures of the cache drive, and damaged entries.");

}  // namespace weft::metrics
