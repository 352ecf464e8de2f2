#include "tools/cluster/local_etcd.h"

#include <cstdlib>
#include <filesystem>
#include <sstream>

#include "common/config/ip_network.h"
#include "common/fabric/socket_address.h"
#include "meta/etcd/gateway.h"
#include "tools/cluster/interfaces.h"

namespace weft {
namespace {

std::string url_of(const Config::Etcd& etcd, const std::string& address) {
  return (etcd.cert.empty() ? "http://" : "https://") + address;
}

Task<Result<etcd::Reply>> status_of_member(EventLoop* loop, Service member) {
  const Config::Etcd& etcd = member.etcd;
  WEFT_CO_ASSIGN(const auto gateway,
                 etcd::Gateway::open(*loop, {url_of(etcd, member.listen)},
                                     {.ca = etcd.ca, .cert = etcd.cert, .key = etcd.key}, 1));
  co_return co_await gateway->call(etcd::member_status());
}

}  // namespace

Result<std::string> find_etcd() {
  const char* variable = std::getenv("PATH");
  std::istringstream folders(variable != nullptr ? variable : "/usr/bin");
  for (std::string folder; std::getline(folders, folder, ':');) {
    std::string path = folder + "/etcd";
    std::error_code ignored;
    // A member starts in "/", where a relative folder would mean another.
    if (folder.starts_with('/') && std::filesystem::is_regular_file(path, ignored) &&
        ::access(path.c_str(), X_OK) == 0) {
      return path;
    }
  }
  return fail(ENOENT, R"(there is no "etcd" on the PATH; install it, on Debian as etcd-server)");
}

Status create_etcd_certificate(const std::string& cluster, const Config::Etcd& etcd) {
  std::vector<std::string> names;
  for (const Config::Etcd::Member& member : etcd.members) {
    WEFT_ASSIGN(const HostPort address, HostPort::parse(member.listen));
    names.push_back((ip_bytes(address.host).empty() ? "DNS:" : "IP:") + address.host);
  }
  // It does not expire, since the cluster would stop on that day.
  const Status made = run_program({"openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt",
                                   "ec_paramgen_curve:P-256", "-nodes", "-days", "36500", "-subj",
                                   "/CN=weft " + cluster, "-addext",
                                   fmt::format("subjectAltName={}", fmt::join(names, ",")),
                                   "-keyout", etcd.key, "-out", etcd.cert});
  if (!made) return fail(EIO, "cannot make etcd's certificate: {}", made.error().message());
  return {};
}

Result<std::vector<std::string>> etcd_arguments(const Config& config, const Config::Etcd& etcd,
                                                const Config::Etcd::Member& member) {
  std::string peers;
  for (const Config::Etcd::Member& each : etcd.members) {
    peers += fmt::format("{}etcd{}={}", peers.empty() ? "" : ",", each.id, url_of(etcd, each.peer));
  }
  // etcd listens on no name.
  WEFT_ASSIGN(const SocketAddress listen, SocketAddress::resolve(member.listen));
  WEFT_ASSIGN(const SocketAddress peer, SocketAddress::resolve(member.peer));
  std::vector<std::string> words{
      fmt::format("--name=etcd{}", member.id),
      "--data-dir=" + member.dir + "/data",
      "--listen-client-urls=" + url_of(etcd, listen.text()),
      "--advertise-client-urls=" + url_of(etcd, member.listen),
      "--listen-peer-urls=" + url_of(etcd, peer.text()),
      "--initial-advertise-peer-urls=" + url_of(etcd, member.peer),
      "--initial-cluster=" + peers,
      "--initial-cluster-token=" + config.cluster,
      "--pre-vote",             // A member that comes back does not unseat the leader.
      "--snapshot-count=1000",  // It keeps this many writes in memory.
      "--logger=zap",
      "--log-outputs=stderr",
      "--log-level=error"};  // It warns of a dead peer without end, and nothing trims its log.
  if (etcd.cert.empty()) return words;
  // Without an authority of its own, a member would take any certificate that the machine trusts.
  if (etcd.ca.empty()) return fail(EINVAL, "{}: members of etcd need a ca too", config.path);
  for (const std::string side : {"--", "--peer-"}) {
    words.insert(words.end(), {side + "cert-file=" + etcd.cert, side + "key-file=" + etcd.key,
                               side + "trusted-ca-file=" + etcd.ca, side + "client-cert-auth"});
  }
  return words;
}

Task<Status> ask_etcd(EventLoop* loop, Service member, ServiceState* state) {
  const auto process = member.process();
  const bool runs_here = process && *process;
  if (!runs_here && is_local(member.listen)) {
    state->trouble = process ? "it is not running" : process.error().message();
    co_return {};
  }
  const auto reply = co_await status_of_member(loop, member);
  if (!reply) state->trouble = reply.error().message();
  if (!reply && !reply.failed_with(EREMOTEIO)) co_return {};

  const bool serves = reply && reply->leader != 0;
  if (reply && !serves) state->trouble = "etcd has no leader";
  state->state = serves ? ServiceState::State::up : ServiceState::State::starting;
  state->address = member.listen;
  state->dir = member.home();
  if (runs_here) state->pid = (*process)->pid();
  state->report.emplace().set_leading(serves && reply->leader == reply->member);
  co_return {};
}

}  // namespace weft
