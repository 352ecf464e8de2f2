#include "tools/tier/service.h"

#include <deque>

#include "client/core/processes.h"
#include "common/metrics/sheet.h"
#include "common/proto/tier_methods.h"
#include "common/runtime/log.h"
#include "common/runtime/printable.h"
#include "meta/access/limits.h"
#include "tools/tier/site.h"

namespace weft::tier {
namespace {

constexpr Duration answer_interval = 1s;
constexpr size_t max_jobs = 16384;
constexpr size_t max_remembered = 1024;

// For the calls that move no part.
constexpr size_t spare_threads = 4;

// A stopping server does not wait long for shards that have stopped already.
constexpr Duration stop_patience = 500ms;

Settings for_mover(Settings settings) {
  settings.client_buffers = 64 * mib;
  settings.client_metadata_cache = 32 * mib;
  return settings;
}

size_t threads_for(const Settings& settings) {
  return (2 * settings.tier_transfers) + spare_threads;
}

const char* verb_of(pb::MoveRequest::Action action) {
  if (action == pb::MoveRequest::FETCH) return "fetch";
  if (action == pb::MoveRequest::ARCHIVE) return "archive";
  return action == pb::MoveRequest::RELEASE ? "release" : "verify";
}

}  // namespace

// A client with the server key, and the work that it has been asked for. One thread's alone.
class Mover : Pinned {
 public:
  Mover(Node& node, std::unique_ptr<BlockingPool> pool, const Settings& settings, Tally& tally)
      : client_(node.view(), for_mover(settings), no_kernel_, client::this_process()),
        stores_(std::move(pool), threads_for(settings), settings.deadline, tally),
        site_{client_, stores_, tally, Gate(settings.tier_transfers * part_size)},
        running_(2 * settings.tier_transfers) {}

  // Before the client's buffers go.
  ~Mover() { client_.cluster.endpoint().transport().close(); }

  static Task<Result<Mover*>> open(ReactorThread* thread, Contact contact, Settings settings,
                                   Tally* tally);
  Task<Status> stop();

  Task<Result<pb::MoveReply>> move(Rights rights, pb::MoveRequest request);
  Task<Result<pb::Empty>> probe(Rights rights, pb::Attachment attachment);
  Task<Result<pb::ImportReply>> import_more(Rights rights, pb::ImportRequest request);
  Task<Result<pb::Empty>> apply_policy(Rights rights, pb::InodeRequest request);

 private:
  struct Job {
    pb::MoveRequest move;
    uint64_t id = random_u64() | 1;
    bool promised = false;  // A caller has its id, and will ask how it ended.
    std::optional<Status> outcome;
    WaitQueue ended;
  };
  using JobRef = std::shared_ptr<Job>;

  Task<Status> connect();
  Task<Result<JobRef>> join(const Rights& rights, const pb::MoveRequest& request);
  Task<> work(JobRef job);
  Task<> run_sweep(InodeId directory);
  Task<> end_session();

  client::Kernel no_kernel_;
  client::Client client_;
  Stores stores_;
  Site site_;
  Gate running_;
  bool connected_ = false;
  WaitQueue disconnected_;
  std::map<std::pair<uint64_t, pb::MoveRequest::Action>, JobRef> jobs_;
  std::deque<JobRef> remembered_;
  std::set<InodeId> sweeping_;
};

Task<Result<Mover*>> Mover::open(ReactorThread* thread, Contact contact, Settings settings,
                                 Tally* tally) {
  WEFT_CO_ASSIGN(auto pool, BlockingPool::create(thread->loop(), threads_for(settings)));
  WEFT_CO_ASSIGN(auto node, Node::open_client(thread->loop(), contact));
  Node& kept = *thread->keep(std::move(node));
  co_return thread->keep(std::make_unique<Mover>(kept, std::move(pool), settings, *tally));
}

Task<Status> Mover::connect() {
  if (!connected_) WEFT_CO_TRY(co_await client_.start());
  connected_ = true;
  co_return {};
}

Task<Status> Mover::stop() {
  spawn(end_session());
  co_await disconnected_.wait_until(now() + stop_patience);
  co_return {};
}

Task<> Mover::end_session() {
  co_await yield();
  std::ignore = co_await client_.stop();  // It has no writes of its own to publish.
  disconnected_.wake_all();
}

Task<Result<pb::MoveReply>> Mover::move(Rights rights, pb::MoveRequest request) {
  const Result<JobRef> found = co_await join(rights, request);
  pb::MoveReply reply;
  if (found && !(*found)->outcome) co_await (*found)->ended.wait_until(now() + answer_interval);
  if (found && !(*found)->outcome) {
    (*found)->promised = true;
    reply.set_job((*found)->id);
    co_return reply;
  }
  const Status outcome = found ? (*found)->outcome.value_or(Status()) : fail(found.error());
  if (!outcome) {
    reply.set_error(outcome.error().code);
    reply.set_cause(outcome.error().cause);
  }
  co_return reply;
}

Task<Result<Mover::JobRef>> Mover::join(const Rights& rights, const pb::MoveRequest& request) {
  WEFT_CO_TRY(co_await connect());
  const pb::MoveRequest::Action action = request.action();
  if (meta::is_limited(rights)) {
    WEFT_CO_ASSIGN(const auto inode, co_await client_.metadata.inode(InodeId{request.inode()}));
    const bool reads = action == pb::MoveRequest::FETCH || action == pb::MoveRequest::VERIFY;
    WEFT_CO_TRY(meta::check_want(rights, *inode, reads ? meta::Want::read : meta::Want::own));
  }
  if (request.job() != 0) {
    const auto ended = std::ranges::find(remembered_, request.job(), &Job::id);
    if (ended != remembered_.end()) co_return *ended;
  }
  if (const auto running = jobs_.find({request.inode(), action}); running != jobs_.end()) {
    if (request.urgent() && !running->second->move.urgent()) {
      running->second->move.set_urgent(true);
      running_.reconsider();
      site_.memory.reconsider();
    }
    co_return running->second;
  }
  if (jobs_.size() == max_jobs) co_return fail(EAGAIN, "a mover has {} files to do", max_jobs);
  const auto job = std::make_shared<Job>();
  job->move = request;
  jobs_[{request.inode(), action}] = job;
  spawn(work(job));
  co_return job;
}

Task<> Mover::work(JobRef job) {
  const pb::MoveRequest& move = job->move;
  const Gate::Pass pass = co_await running_.enter(1, &move);
  const Status outcome = co_await move_file(&site_, &move);
  if (!outcome && !(move.if_idle() && outcome.failed_with(EBUSY))) {
    ++site_.tally.failures;
    log::warning("cannot {} inode {}: {}", verb_of(move.action()), move.inode(),
                 printable(outcome.error().message()));
  }
  job->outcome = outcome;
  job->ended.wake_all();
  jobs_.erase({move.inode(), move.action()});
  if (job->promised) remembered_.push_back(job);
  if (remembered_.size() > max_remembered) remembered_.pop_front();
}

Task<Result<pb::Empty>> Mover::probe(Rights /*rights*/, pb::Attachment attachment) {
  WEFT_CO_TRY(co_await probe_bucket(&site_, std::move(attachment)));
  co_return pb::Empty();
}

Task<Result<pb::ImportReply>> Mover::import_more(Rights /*rights*/, pb::ImportRequest request) {
  WEFT_CO_TRY(co_await connect());
  co_return co_await import_page(&site_, std::move(request));
}

Task<Result<pb::Empty>> Mover::apply_policy(Rights /*rights*/, pb::InodeRequest request) {
  const InodeId directory{request.inode()};
  if (sweeping_.insert(directory).second) spawn(run_sweep(directory));
  co_return pb::Empty();
}

Task<> Mover::run_sweep(InodeId directory) {
  Status swept = co_await connect();
  if (swept) swept = co_await sweep(&site_, directory);
  if (!swept && !swept.failed_with(ESTALE)) {
    log::warning("cannot apply the tier policy of inode {} yet: {}", raw(directory),
                 printable(swept.error().message()));
  }
  sweeping_.erase(directory);
}

template <class Request, class Reply>
Task<Result<Reply>> Service::pass_on(Task<Result<Reply>> (Mover::*handler)(Rights, Request),
                                     Caller caller, Request request) {
  if (mover_ == nullptr) WEFT_CO_TRY(co_await start());
  co_return co_await thread_->run(
      std::bind_front(handler, mover_, caller.rights(), std::move(request)));
}

Service::Service(Node& node, Contact contact, const Settings& settings)
    : loop_(node.loop()), contact_(std::move(contact)), settings_(settings) {
  const auto serve = [&]<class Request, class Reply>(const Method<Request, Reply>& method,
                                                     auto handler) {
    node.endpoint().serve(method,
                          std::bind_front(&Service::pass_on<Request, Reply>, this, handler));
  };
  serve(method::move_file, &Mover::move);
  serve(method::probe_bucket, &Mover::probe);
  serve(method::import_page, &Mover::import_more);
  serve(method::apply_policy, &Mover::apply_policy);
}

Task<Status> Service::start() {
  const auto turn = co_await starting_.acquire();
  if (mover_ != nullptr) co_return {};
  if (!thread_) {
    WEFT_CO_ASSIGN(thread_, ReactorThread::start(loop_, "mover"));
  }
  WEFT_CO_ASSIGN(mover_, co_await thread_->run(std::bind_front(Mover::open, thread_.get(), contact_,
                                                               settings_, &tally_)));
  co_return {};
}

Task<> Service::stop() {
  if (mover_ != nullptr) std::ignore = co_await thread_->run(std::bind_front(&Mover::stop, mover_));
}

void Service::write_figures(metrics::Sheet& sheet) const {
  sheet.add(metrics::tier_written, tally_.written_bytes.load());
  sheet.add(metrics::tier_read, tally_.read_bytes.load());
  sheet.add(metrics::tier_retries, tally_.retries.load());
  sheet.add(metrics::tier_failures, tally_.failures.load());
}

}  // namespace weft::tier
