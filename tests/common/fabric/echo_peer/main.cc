// A process for the fabric tests to freeze and kill. It prints its address, and sends each message
// back to the address that it is given.
#include <sys/prctl.h>

#include <array>
#include <csignal>
#include <cstdio>

#include "common/fabric/fabric_transport.h"
#include "common/runtime/sync.h"

namespace weft {
namespace {

Task<> wait_for_ever() {
  WaitQueue never;
  co_await never.wait();
}

Status echo(const char* provider, const char* listen, const char* reply_to) {
  WEFT_ASSIGN(const auto loop, EventLoop::create());
  WEFT_ASSIGN(const auto transport, open_fabric(*loop, {.provider = provider, .listen = listen}));
  WEFT_ASSIGN(const Address tester, transport->resolve(reply_to));
  transport->set_receiver(
      [&](std::string_view messages) { transport->send(tester, std::array{messages}); });
  fmt::print("{}", transport->describe(transport->address()));
  std::fclose(stdout);
  loop->run(wait_for_ever());
  return {};
}

}  // namespace
}  // namespace weft

int main(int count, char** arguments) {
  if (count != 4) {
    fmt::print(stderr, "usage: fabric_echo_peer PROVIDER LISTEN REPLY_TO\n");
    return 2;
  }
  ::prctl(PR_SET_PDEATHSIG, SIGKILL);
  const weft::Status status = weft::echo(arguments[1], arguments[2], arguments[3]);
  if (!status) fmt::print(stderr, "{}\n", status.error().message());
  return status ? 0 : 1;
}
