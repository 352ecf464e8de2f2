#include "local_cluster.h"

#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include <array>
#include <csignal>
#include <fstream>

#include "common/fabric/fabric_transport.h"
#include "common/trust/key_file.h"

namespace weft::gpu {
namespace {

constexpr const char* first_server = "storage0";

[[noreturn]] void give_up(std::string_view why) {
  fmt::print(stderr, "cannot start a cluster: {}\n", why);
  std::exit(1);
}

std::string find_free_address() {
  const Result<FabricChoice> fabric = probe_fabric("auto");
  if (!fabric) give_up(fabric.error().message());
  const auto loop = EventLoop::create();
  const bool ipv6 = fabric->host.contains(':');
  const auto trial =
      open_fabric(**loop, {.listen = (ipv6 ? "[" + fabric->host + "]" : fabric->host) + ":0"});
  if (!trial) give_up(trial.error().message());
  return (*trial)->describe((*trial)->address());
}

// In a child, so that libweft is the only user of libfabric in this process, as in most programs.
std::string free_address() {
  std::array<int, 2> ends{};
  if (::pipe2(ends.data(), O_CLOEXEC) != 0) give_up("there is no pipe");
  const Descriptor reading(ends[0]);
  const pid_t child = ::fork();
  if (child == 0) {
    const std::string found = find_free_address();
    ::_exit(::write(ends[1], found.data(), found.size()) > 0 ? 0 : 1);
  }
  ::close(ends[1]);
  std::array<char, 256> address{};
  if (::read(reading.get(), address.data(), address.size() - 1) <= 0) give_up("it has no address");
  ::waitpid(child, nullptr, 0);
  return address.data();
}

void await_ready(const Descriptor& pipe) {
  std::array<char, 1024> said{};
  const ssize_t size = ::read(pipe.get(), said.data(), said.size() - 1);
  if (size <= 0) give_up("a service ended at once");
  if (std::string_view(said.data()) != "ready") give_up(said.data());
}

}  // namespace

std::string weft_program() {
  const char* chosen = std::getenv("WEFT_BIN");
  return chosen != nullptr ? chosen : WEFT_PROGRAM;
}

LocalCluster::LocalCluster(uint32_t servers)
    : text_(fmt::format(R"(format_version = 1
cluster = "gpu-test-{}"
coordinator = {{ listen = "{}", dir = "coordinator" }}
meta = [{{ id = 0, dir = "meta" }}]
)",
                        ::getpid(), free_address())) {
  for (uint32_t id = 0; id < servers; ++id) {
    text_ +=
        fmt::format("[[storage]]\nid = {0}\ntargets = [{{ id = {0}, dir = \"target{0}\" }}]\n", id);
  }
  std::ofstream(config()) << text_;
  WEFT_ASSERT(create_keys(path("keys")));

  std::vector<Descriptor> pipes;
  pipes.push_back(launch("coordinator", {"coordinator"}));
  pipes.push_back(launch("meta", {"meta", "--id", "0"}));
  for (uint32_t id = 0; id < servers; ++id) {
    pipes.push_back(launch(fmt::format("storage{}", id), {"storage", "--id", std::to_string(id)}));
  }
  for (const Descriptor& pipe : pipes) await_ready(pipe);
}

LocalCluster::~LocalCluster() {
  for (const auto& [name, pid] : services_) ::kill(pid, SIGKILL);
  for (const auto& [name, pid] : services_) ::waitpid(pid, nullptr, 0);
}

std::string LocalCluster::path(std::string_view name) const {
  return fmt::format("{}/{}", dir_.path(), name);
}

std::string LocalCluster::config_with_deadline(std::string_view deadline) const {
  const std::string file = path(fmt::format("{}.toml", deadline));
  std::ofstream(file) << text_ << "[settings]\ndeadline = \"" << deadline << "\"\n";
  return file;
}

void LocalCluster::kill_server() {
  signal_server(SIGKILL);
  ::waitpid(services_.extract(first_server).mapped(), nullptr, 0);
}

void LocalCluster::restart_server() { await_ready(launch(first_server, {"storage", "--id", "0"})); }

void LocalCluster::signal_server(int signal) const {
  const pid_t pid = services_.at(first_server);
  ::kill(pid, signal);
  if (signal == SIGSTOP) ::waitpid(pid, nullptr, WUNTRACED);
}

Descriptor LocalCluster::launch(const std::string& name, std::vector<std::string> words) {
  std::array<int, 2> pipe{};
  WEFT_ASSERT(::pipe2(pipe.data(), O_CLOEXEC) == 0);
  const Descriptor writer(pipe[1]);
  words.insert(words.begin(), weft_program());
  words.insert(words.end(),
               {config(), "--log", path(name + ".log"), "--ready-fd", std::to_string(pipe[1])});
  std::vector<char*> argv;
  argv.reserve(words.size() + 1);
  for (std::string& word : words) argv.push_back(word.data());
  argv.push_back(nullptr);

  const pid_t pid = ::fork();
  WEFT_ASSERT(pid >= 0);
  if (pid == 0) {
    ::prctl(PR_SET_PDEATHSIG, SIGKILL);
    ::fcntl(writer.get(), F_SETFD, 0);
    ::execv(argv[0], argv.data());
    ::_exit(1);
  }
  services_[name] = pid;
  return Descriptor(pipe[0]);
}

}  // namespace weft::gpu
