// Each rank emulates an accelerator that sleeps through its steps, fed by a loader's threads.

#include <fcntl.h>

#include <algorithm>
#include <cmath>
#include <condition_variable>
#include <memory>
#include <mutex>
#include <optional>
#include <random>
#include <thread>

#include "tools/bench/workloads.h"
#include "tools/host/signals.h"

namespace weft::bench {
namespace {

constexpr uint64_t loader_threads = 4;
constexpr uint64_t fewest_steps = 4;

struct Model {
  const char* name;
  uint64_t sample_bytes;
  uint64_t samples_per_file;
  uint64_t batch;
  Duration step;
  uint64_t steps;
};

// Fewer steps, and past the fewest, smaller samples and shorter steps, at the same demand.
Model scale_model(Model model, double scale) {
  const double shrink = std::min(1.0, model.steps * scale / fewest_steps);
  model.steps = std::max<uint64_t>(fewest_steps, std::llround(model.steps * scale));
  model.sample_bytes = std::max<uint64_t>(1, std::llround(model.sample_bytes * shrink));
  model.step = Duration(std::llround(model.step.count() * shrink));
  return model;
}

// Reads the files in a random order, each from its start, a bounded way ahead of the steps.
class Loader {
 public:
  Loader(const Context& context, const Model& model, FileSet files, Tally& tally)
      : context_(context),
        model_(model),
        files_(std::move(files)),
        tally_(tally),
        order_(files_.count) {
    for (size_t i = 0; i < order_.size(); ++i) order_[i] = i;
    std::ranges::shuffle(order_, std::mt19937_64(context.other));
    for (uint64_t i = 0; i < loader_threads; ++i) {
      threads_.emplace_back([this] {
        if (Status status = load(); !status) stop(std::move(status));
      });
    }
  }
  ~Loader() { stop(fail(ECANCELED)); }

  // Waits for the next batch, and says when it was complete.
  Result<Instant> next_batch() {
    std::unique_lock lock(mutex_);
    while (completed_.size() <= taken_) {
      WEFT_TRY(Status(status_));
      const uint64_t before = tally_.operations;
      batch_ready_.wait_for(lock, 100ms);
      WEFT_TRY(tally_.operations > before ? context_.team.pulse() : check_signals());
    }
    room_.notify_all();
    return completed_[taken_++];
  }

 private:
  void stop(Status why) {
    const std::scoped_lock lock(mutex_);
    if (status_) status_ = std::move(why);
    room_.notify_all();
    batch_ready_.notify_all();
  }

  std::optional<uint64_t> next_file() {
    const std::scoped_lock lock(mutex_);
    if (next_file_ == order_.size()) return std::nullopt;
    return order_[next_file_++];
  }

  bool claim_sample() {
    const uint64_t ahead = 2 * std::max(model_.batch, loader_threads);
    std::unique_lock lock(mutex_);
    room_.wait(lock, [&] { return !status_ || claimed_ < (taken_ * model_.batch) + ahead; });
    return status_ && claimed_++ < model_.steps * model_.batch;
  }

  Status load() {
    const auto transfer = std::make_unique_for_overwrite<Transfer>();
    while (const std::optional<uint64_t> index = next_file()) {
      std::optional<DataFile> file;
      for (uint64_t at = 0; at < files_.bytes;) {
        if (!claim_sample()) return {};
        const Instant start = now();
        if (!file) {
          WEFT_ASSIGN(file, DataFile::open(context_.root, files_.name(*index), O_RDONLY));
        }
        for (const uint64_t end = at + model_.sample_bytes; at < end;) {
          const uint64_t length = std::min(Transfer::capacity, end - at);
          WEFT_TRY(file->read(at, length, *transfer));
          at += length;
        }
        const std::scoped_lock lock(mutex_);
        tally_.count(model_.sample_bytes, now() - start);
        if (tally_.operations % model_.batch != 0) continue;
        completed_.push_back(now());
        batch_ready_.notify_one();
      }
    }
    return {};
  }

  const Context& context_;
  const Model& model_;
  const FileSet files_;

  std::mutex mutex_;
  std::condition_variable room_;
  std::condition_variable batch_ready_;
  Tally& tally_;
  std::vector<uint64_t> order_;
  std::vector<Instant> completed_;
  uint64_t next_file_ = 0;
  uint64_t claimed_ = 0;
  uint64_t taken_ = 0;
  Status status_;
  std::vector<std::jthread> threads_;  // Last, so that they end first.
};

Status train(const Context& context, const Model& full) {
  const Model model = scale_model(full, context.scale);
  const auto files = [&model](int rank) {
    const uint64_t per_file = model.samples_per_file;
    return files_of(rank, round_up(model.steps * model.batch, per_file) / per_file,
                    per_file * model.sample_bytes);
  };
  WEFT_TRY(prepare(context, files(context.team.rank())));
  const std::string detail =
      fmt::format("{} steps of {:.4g} s, each of {} samples of {} bytes; {} threads", model.steps,
                  in_seconds(model.step), model.batch, model.sample_bytes, loader_threads);
  return context.measure({model.name, detail, true}, [&](Tally& tally) -> Status {
    Loader loader(context, model, files(context.other), tally);
    // The accelerator keeps its own time, so that oversleeping is not taken for a stall.
    Instant idle_from;
    for (uint64_t step = 0; step < model.steps; ++step) {
      WEFT_ASSIGN(const Instant ready, loader.next_batch());
      // As in MLPerf Storage, the first step does not count.
      if (step > 0) {
        tally.stall_seconds += in_seconds(std::max(ready, idle_from) - idle_from);
        tally.compute_seconds += in_seconds(model.step);
      }
      idle_from = std::max(ready, idle_from) + model.step;
      std::this_thread::sleep_until(idle_from);
      WEFT_TRY(context.team.pulse());
    }
    return {};
  });
}

}  // namespace

// The sizes and times are MLPerf Storage's for an H100. The number of steps is ours.
Status train_unet3d(const Context& context) {
  return train(context, {"unet3d", 146'600'000, 1, 7, 323ms, 16});
}

Status train_resnet50(const Context& context) {
  return train(context, {"resnet50", 114'660, 1251, 400, 224ms, 100});
}

Status train_cosmoflow(const Context& context) {
  return train(context, {"cosmoflow", 2'830'000, 1, 1, 3500us, 2000});
}

}  // namespace weft::bench
