#include "tools/doctor/tally.h"

#include <fcntl.h>

#include <array>

namespace weft::doctor {
namespace {

using trace::Record;

constexpr Duration stall = 2s;
constexpr size_t max_changers = 64;

// A write returns before its bytes have reached their target.
constexpr Duration write_behind = 250ms;

Load load_of(const Record& record) {
  return {.count = 1, .bytes = record.bytes, .time = record.duration};
}

bool changes_a_name(const Record& record) {
  constexpr auto changes = std::to_array<std::string_view>(
      {"create", "unlink", "rename", "mkdir", "rmdir", "link", "symlink", "mknod"});
  return std::ranges::count(changes, record.op) > 0;
}

std::string_view directory_of(std::string_view path) { return path.substr(0, path.rfind('/')); }

// Forgets the cheaper half of a full table.
void make_room(auto& uses) {
  if (uses.size() < Tally::max_entries) return;
  const Duration middle = costliest(uses, Tally::max_entries / 2).back()->time();
  std::erase_if(uses, [middle](const auto& item) { return item.second.time() <= middle; });
}

void note_changer(uint32_t thread, DirectoryUse& directory) {
  std::vector<uint32_t>& changers = directory.changers;
  if (!changers.empty() && changers.back() == thread) return;
  directory.turns += std::erase(changers, thread);
  if (changers.size() == max_changers) changers.erase(changers.begin());
  changers.push_back(thread);
}

}  // namespace

bool is_awaited(const Record& record) {
  return record.kind == Record::Kind::operation && !record.op.starts_with("release");
}

void Tally::add(const Record& record, const std::string& mount) {
  if (record.kind == Record::Kind::call) return add_call(record);
  if (!is_awaited(record)) return;

  usage_.job = record.job;
  usage_.all += load_of(record);
  usage_.split.client += record.split.client;
  usage_.split.network += record.split.network;
  usage_.split.queue += record.split.queue;
  usage_.split.disk += record.split.disk;
  usage_.split.metadata += record.split.metadata;
  if (!record.server.empty()) usage_.servers[record.server].waited += record.duration;
  if (record.duration >= stall) usage_.stalled += record.duration;

  const bool is_transfer = record.op == "read" || record.op == "write";
  if (is_transfer) add_transfer(record, mount);
  if (is_transfer && record.offset >= mib) {
    usage_.deep += load_of(record);
  } else if (!record.path.empty()) {
    add_to_directory(record, mount);
  }
}

void Tally::add_foreign(const Record& record) {
  if (!is_awaited(record) || record.path.empty() || !changes_a_name(record)) return;
  const auto found = usage_.directories.find(directory_of(record.path));
  if (found != usage_.directories.end()) note_changer(record.thread, found->second);
}

void Tally::add_call(const Record& record) {
  usage_.servers[record.server].calls += load_of(record);
  if (record.bytes > 0) ++(record.op == "write" ? usage_.write_calls : usage_.read_calls);
}

void Tally::add_transfer(const Record& record, const std::string& mount) {
  const bool reading = record.op == "read";
  const Load load = load_of(record);
  (reading ? usage_.reads : usage_.writes) += load;
  if (record.length < tiny_request) (reading ? usage_.tiny_reads : usage_.tiny_writes) += load;

  if (!reading) {
    last_writer_ = record.thread;
    last_write_ns_ = record.time_ns + (record.duration + write_behind) / 1ns;
  } else if (record.thread != last_writer_ && record.time_ns < last_write_ns_) {
    usage_.reads_beside_writes += record.duration;
  }

  if (!usage_.files.contains(record.inode)) make_room(usage_.files);
  FileUse& file = usage_.files[record.inode];
  if (file.path.empty() && !record.path.empty()) file.path = mount + record.path;
  (reading ? file.reads : file.writes) += load;
  file.end = std::max(file.end, record.offset + record.bytes);
  file.direct |= (record.flags & O_DIRECT) != 0;
}

void Tally::add_to_directory(const Record& record, const std::string& mount) {
  const std::string_view path = directory_of(record.path);
  auto found = usage_.directories.find(path);
  if (found == usage_.directories.end()) {
    make_room(usage_.directories);
    found = usage_.directories.emplace(path, DirectoryUse{.path = mount + std::string(path)}).first;
  }
  DirectoryUse& directory = found->second;
  directory.all += load_of(record);
  if (record.error != 0) return;
  if ((record.op == "open" || record.op == "create") && record.size < small_file) {
    ++directory.opens;
    ++usage_.small_opens;
  }
  if (changes_a_name(record)) {
    ++directory.changes;
    note_changer(record.thread, directory);
  }
}

}  // namespace weft::doctor
