#include "tests/sim/jobs.h"

#include <sys/stat.h>

#include <cstring>

#include "common/runtime/log.h"

namespace weft::sim {
namespace {

constexpr int client_count = 3;
constexpr int own_files = 3;
constexpr uint64_t largest_file = 160 * kib;
constexpr uint64_t longest_write = 40 * kib;

// No multiple of a block, so that the two sharers meet in one.
constexpr uint64_t shared_part = 70'001;

std::string noise(SeededRandom& random, size_t size) {
  std::string bytes(round_up(size, sizeof(uint64_t)), '\0');
  for (size_t at = 0; at < size; at += sizeof(uint64_t)) {
    const uint64_t word = random.next();
    std::memcpy(&bytes[at], &word, sizeof word);
  }
  bytes.resize(size);
  return bytes;
}

}  // namespace

Jobs::Jobs(Cluster& cluster)
    : cluster_(cluster), random_(cluster.simulation().timeline().random().next()) {
  while (mounts_.size() < client_count) mounts_.push_back(&cluster.mount());
  Mount& first = *mounts_.front();
  for (uint32_t shard = 0; shard < Cluster::shard_count; ++shard) {
    directories_.push_back(must(first.perform(
        {.kind = Kind::mkdir, .name = {root_inode, std::to_string(shard)}, .shard = shard})));
  }
  for (int i = 0; i < own_files; ++i) {
    Job& job = jobs_.emplace_back(
        Job{.name = {directories_[i % directories_.size()], fmt::format("own{}", i)}});
    job.inode = must(first.run(create(&first.client(), job.name, i > 0)));
  }
  const Name shared{directories_.back(), "shared"};
  const InodeId inode = must(first.run(create(&first.client(), shared, true)));
  for (const uint64_t base : {uint64_t{0}, shared_part}) {
    jobs_.push_back({.name = shared,
                     .inode = inode,
                     .base = base,
                     .sharing = true,
                     .content = std::string(shared_part, '\0')});
  }
}

Task<Result<InodeId>> Jobs::create(client::Client* client, Name name, bool striped) {
  WEFT_CO_ASSIGN(pb::CreateRequest request,
                 co_await client->mutations.draft(name.directory, name.text, {}, S_IFREG | 0644));
  if (striped) {
    auto& extent = *request.mutable_layout()->add_extents();
    extent.set_stripe_size(64 * kib);
    extent.set_stripe_count(-1);
  }
  WEFT_CO_ASSIGN(const auto created, co_await client->mutations.create(std::move(request)));
  co_return InodeId{created.attributes.inode->id()};
}

void Jobs::start_due() {
  for (Job& job : jobs_) {
    if (job.busy || cluster_.simulation().now() < job.due || !problems_.empty()) continue;
    Mount& mount = *mounts_[random_.below(mounts_.size())];
    job.busy = true;
    mount.process().spawn(step(&job, &mount.client()));
  }
}

void Jobs::start_steps() {
  for (Job& job : jobs_) job.due = {};
  start_due();
}

void Jobs::run_for(Duration duration) {
  Simulation& simulation = cluster_.simulation();
  for (const Instant end = simulation.now() + duration; simulation.now() < end;) {
    start_due();
    simulation.run_for(std::min(end - simulation.now(), random_.between(1ms, 100ms)));
  }
}

bool Jobs::finish(Duration limit) {
  const auto idle = [this] { return std::ranges::none_of(jobs_, &Job::busy); };
  if (!cluster_.simulation().run_until(idle, limit)) return false;
  start_steps();
  return cluster_.simulation().run_until(idle, limit);
}

void Jobs::report(const Job& job, const Status& status) {
  if (status) return;
  problems_.push_back(fmt::format("{} at {}, step {}: {}", job.name.text, job.base, job.steps,
                                  status.error().message()));
  log::error("{}", problems_.back());
}

Task<> Jobs::step(Job* job, client::Client* client) {
  Status status = co_await use_file(*job, *client);
  if (status && !job->sharing && random_.chance(0.25)) status = co_await change_name(*job, *client);
  report(*job, status);
  ++job->steps;
  job->busy = false;
  job->due = cluster_.simulation().now() + random_.between(0ms, 1500ms);
}

Status Jobs::compare(const Job& job, const std::string& file) {
  std::string part = file;
  if (job.sharing) {
    part.resize(2 * shared_part);
    part = part.substr(job.base, shared_part);
  }
  if (part == job.content) return {};
  return fail(EIO, "{} bytes where {} were written, and the first wrong one is at {}", part.size(),
              job.content.size(), std::ranges::mismatch(part, job.content).in1 - part.begin());
}

Task<Status> Jobs::use_file(Job& job, client::Client& client) {
  WEFT_CO_ASSIGN(const auto found,
                 co_await client.metadata.lookup(job.name.directory, job.name.text));
  if (InodeId{found.inode->id()} != job.inode)
    co_return fail(EIO, "the name leads to another file");
  WEFT_CO_ASSIGN(const client::FileRef file, co_await client.files.open(job.inode));
  WEFT_CO_ASSIGN(const std::string content, co_await read_all(file));
  WEFT_CO_TRY(compare(job, content));

  file->add_writer();
  for (uint64_t changes = random_.below(random_.chance(0.2) ? 12 : 3); changes > 0; --changes) {
    WEFT_CO_TRY(co_await change(job, file));
    // Slow enough that faults fall between and into the changes.
    if (random_.chance(0.3)) co_await sleep_for(random_.between(0ms, 200ms));
  }
  const bool durable = random_.chance(0.4);
  WEFT_CO_TRY(co_await (durable ? file->sync() : file->publish()));
  file->remove_writer();
  if (durable) {
    job.synced = job.content;
    job.touched.assign(job.synced.size(), false);
  }
  co_return {};
}

void Jobs::touch(Job& job, uint64_t offset, uint64_t end) {
  for (; offset < std::min<uint64_t>(end, job.touched.size()); ++offset) job.touched[offset] = true;
}

Task<Status> Jobs::change(Job& job, client::FileRef file) {
  const uint64_t limit = job.sharing ? shared_part : largest_file;
  const uint64_t offset = random_.chance(0.1) ? 0 : random_.below(limit);
  const uint64_t end =
      std::min(limit, offset + 1 + random_.below(random_.chance(0.5) ? longest_write : 2 * kib));
  const uint64_t kind = job.sharing ? 0 : random_.below(8);
  if (kind == 7) {
    touch(job, offset, limit);
    job.content.resize(offset);
    pb::SetAttributesRequest request;
    request.set_inode(raw(job.inode));
    request.set_size(offset);
    co_return co_await file->truncate(std::move(request));
  }
  touch(job, offset, end);
  job.content.resize(std::max<uint64_t>(job.content.size(), end));
  const std::string bytes =
      kind == 6 ? std::string(end - offset, '\0') : noise(random_, end - offset);
  job.content.replace(offset, bytes.size(), bytes);
  if (kind == 6) co_return co_await file->allocate(offset, bytes.size(), true, false);
  co_return co_await write_to(file, job.base + offset, bytes);
}

Task<Status> Jobs::change_name(Job& job, client::Client& client) {
  const Name next{directories_[random_.below(directories_.size())], job.name.text};
  if (next.directory != job.name.directory && random_.chance(0.7)) {
    WEFT_CO_TRY(co_await perform(&client, {.kind = Kind::rename, .name = job.name, .to = next}));
    job.name = next;
    co_return {};
  }
  job.content = job.synced = "";
  job.touched.clear();
  WEFT_CO_TRY(co_await perform(&client, {.kind = Kind::unlink, .name = job.name}));
  job.name = next;
  WEFT_CO_ASSIGN(job.inode, co_await create(&client, job.name, random_.chance(0.7)));
  co_return {};
}

std::string Jobs::some_bytes() {
  constexpr size_t length = 16;
  const std::string& content = jobs_[random_.below(jobs_.size())].content;
  if (content.size() < length) return "";
  std::string bytes = content.substr(random_.below(content.size() - length + 1), length);
  return bytes.contains(std::string(4, '\0')) ? "" : bytes;
}

void Jobs::check_syncs_are_honest() {
  Mount& mount = cluster_.mount();
  for (const Job& job : jobs_) {
    Mount::File* file = must(mount.open(job.inode));
    const Status synced = mount.run(file->sync());
    if (!synced.failed_with(EIO)) {
      const Result<std::string> content = mount.read(file);
      report(job, !synced ? synced : !content ? fail(content.error()) : compare(job, *content));
    }
    std::ignore = mount.close(file);
  }
}

void Jobs::check_synced_bytes_survive() {
  Mount& mount = cluster_.mount();
  for (const Job& job : jobs_) {
    if (std::ranges::count(job.touched, false) == 0) continue;
    const auto check = [&]() -> Status {
      WEFT_ASSIGN(Mount::File* const file, mount.open(job.inode));
      WEFT_ASSIGN(std::string content, mount.read(file));
      if (job.sharing) content.resize(2 * shared_part);
      for (size_t at = 0; at < job.synced.size(); ++at) {
        if (job.touched[at] ||
            (job.base + at < content.size() && content[job.base + at] == job.synced[at]))
          continue;
        return fail(EIO, "the synced byte at {} is lost", at);
      }
      return mount.close(file);
    };
    report(job, check());
  }
}

}  // namespace weft::sim
