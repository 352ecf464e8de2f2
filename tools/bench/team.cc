#include "tools/bench/team.h"

#include <poll.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include <algorithm>
#include <csignal>
#include <cstring>
#include <tuple>

#include "common/config/quantity.h"
#include "tools/bench/data_file.h"
#include "tools/host/signals.h"

namespace weft::bench {
namespace {

// A message is its kind, its length and its text.
constexpr char alive_kind = 'a';
constexpr char text_kind = 't';
constexpr char failure_kind = 'f';
constexpr size_t header_bytes = 1 + sizeof(uint32_t);
constexpr size_t longest_text = 64 * kib;
constexpr size_t most_texts_ahead = 4;

constexpr Duration listen_interval = 100ms;
constexpr Duration longest_farewell = 30s;

}  // namespace

Team::Team(int rank, int size, std::vector<Link> links, Duration patience)
    : rank_(rank), size_(size), patience_(patience), listened_(now()), spoke_(now()) {
  const timeval limit{.tv_sec = std::chrono::ceil<std::chrono::seconds>(patience).count()};
  for (Link& link : links) {
    ::setsockopt(link.socket.get(), SOL_SOCKET, SO_SNDTIMEO, &limit, sizeof limit);
    peers_.push_back({.link = std::move(link), .heard = now()});
  }
}

void Team::tell_all(char kind, std::string_view text) {
  const uint32_t length = std::min(text.size(), longest_text);
  std::string message(1, kind);
  message.append(reinterpret_cast<const char*>(&length), sizeof length).append(text, 0, length);
  for (const Peer& peer : peers_) {
    // A failure shows when we next listen, after any reason that the peer has sent.
    for (std::string_view rest = message; !rest.empty() && !peer.closed;) {
      const ssize_t count = ::send(peer.link.socket.get(), rest.data(), rest.size(), MSG_NOSIGNAL);
      if (count < 0) break;
      rest.remove_prefix(count);
    }
  }
  spoke_ = now();
}

Status Team::receive(Peer& peer) {
  char bytes[16 * kib];
  const ssize_t count = ::recv(peer.link.socket.get(), bytes, sizeof bytes, MSG_DONTWAIT);
  if (count <= 0) {
    peer.closed = count == 0 || errno != EAGAIN;
    return {};
  }
  peer.heard = now();
  peer.inbox.append(bytes, count);
  while (peer.inbox.size() >= header_bytes) {
    const char kind = peer.inbox.front();
    uint32_t length = 0;
    std::memcpy(&length, peer.inbox.data() + 1, sizeof length);
    if (length > longest_text || peer.texts.size() > most_texts_ahead) {
      peer.closed = true;
      return fail(EPROTO, "rank {} is out of step", peer.link.rank);
    }
    if (peer.inbox.size() < header_bytes + length) break;
    std::string text = peer.inbox.substr(header_bytes, length);
    peer.inbox.erase(0, header_bytes + length);
    if (kind == failure_kind) return fail(ECANCELED, "rank {}: {}", peer.link.rank, text);
    if (kind == text_kind) peer.texts.push_back(std::move(text));
  }
  return {};
}

Status Team::listen(Duration wait, bool awaiting) {
  std::vector<pollfd> sockets;
  sockets.reserve(peers_.size());
  for (const Peer& peer : peers_) {
    sockets.push_back({.fd = peer.closed ? -1 : peer.link.socket.get(), .events = POLLIN});
  }
  ::poll(sockets.data(), sockets.size(), wait / 1ms);
  listened_ = now();
  for (size_t i = 0; i < peers_.size(); ++i) {
    if (sockets[i].revents != 0) WEFT_TRY(receive(peers_[i]));
  }
  if (!awaiting) return {};

  WEFT_TRY(check_signals());
  if (now() - spoke_ > patience_ / 4) tell_all(alive_kind, "");
  for (const Peer& peer : peers_) {
    if (peer.closed) {
      lost_leader_ = !leads();
      return fail(ECONNRESET, "rank {} has died", peer.link.rank);
    }
    if (now() - peer.heard > patience_) {
      return fail(ETIMEDOUT, "rank {} has made no progress for {}; see --timeout", peer.link.rank,
                  format_duration(patience_));
    }
  }
  return {};
}

Result<std::vector<std::string>> Team::hear_all() {
  std::vector<std::string> texts;
  for (Peer& peer : peers_) {
    while (peer.texts.empty()) WEFT_TRY(listen(listen_interval, true));
    texts.push_back(std::move(peer.texts.front()));
    peer.texts.erase(peer.texts.begin());
  }
  return texts;
}

Result<std::vector<std::string>> Team::gather(std::string text) {
  if (!leads()) {
    tell_all(text_kind, text);
    return {};
  }
  WEFT_ASSIGN(std::vector<std::string> texts, hear_all());
  texts.insert(texts.begin(), std::move(text));
  return texts;
}

Result<std::string> Team::broadcast(std::string text) {
  if (leads()) {
    tell_all(text_kind, text);
    return text;
  }
  WEFT_ASSIGN(std::vector<std::string> texts, hear_all());
  return std::move(texts.front());
}

Result<Instant> Team::barrier() {
  WEFT_TRY(gather(""));
  const Instant start = now();
  WEFT_TRY(broadcast(""));
  return start;
}

Status Team::pulse() {
  return now() - listened_ < listen_interval ? check_signals() : listen(0ms, true);
}

void Team::disband(const Status& outcome) {
  if (!outcome) tell_all(failure_kind, outcome.error().message());
  // The others stay until rank 0 has tidied up and gone: a launcher kills it once one has failed.
  if (!leads()) ::shutdown(peers_.front().link.socket.get(), SHUT_WR);
  if (!leads() && outcome.failed_with(ETIMEDOUT)) return;
  const Instant deadline =
      now() + (leads() ? std::min(patience_, longest_farewell) : 2 * patience_);
  while (!std::ranges::all_of(peers_, &Peer::closed) && now() < deadline) {
    std::ignore = listen(listen_interval, false);  // The first failure is the one to report.
  }
  for (const Peer& peer : peers_) {
    if (peer.link.child == 0) continue;
    ::kill(peer.link.child, SIGKILL);
    ::waitpid(peer.link.child, nullptr, peer.closed ? 0 : WNOHANG);
  }
}

}  // namespace weft::bench
