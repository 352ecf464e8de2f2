#pragma once

#include <array>
#include <cstdlib>
#include <functional>

#include <gmock/gmock.h>

#include "common/fabric/fabric_transport.h"

namespace weft {

// Real endpoints on this machine, driven by one loop. WEFT_TEST_PROVIDER=verbs moves them from TCP
// on loopback to an RDMA device.
class FabricFixture : public testing::Test, Poller {
 protected:
  struct Node {
    std::unique_ptr<Transport> transport;
    std::string received;
    size_t deliveries = 0;

    [[nodiscard]] const Address& address() const { return transport->address(); }
    [[nodiscard]] std::string name() const { return transport->describe(address()); }
    void send(const Address& to, std::string_view text) const {
      transport->send(to, std::array{text});
    }
  };

  void SetUp() override {
    const char* wanted = std::getenv("WEFT_TEST_PROVIDER");
    const auto probed = probe_fabric(wanted == nullptr ? "tcp" : wanted);
    ASSERT_TRUE(probed) << probed.error().message();
    choice_ = *probed;
    ASSERT_TRUE(loop_->add(*this, {}));
  }
  void TearDown() override { loop_->reactor().destroy_tasks(); }

  [[nodiscard]] FabricOptions anywhere() const {
    return {.provider = choice_.provider, .listen = choice_.host + ":0"};
  }

  std::unique_ptr<Node> open(const FabricOptions& options) {
    auto opened = open_fabric(*loop_, options);
    EXPECT_TRUE(opened) << opened.error().message();
    auto node = std::make_unique<Node>(std::move(opened).value());
    node->transport->set_receiver([self = node.get()](std::string_view messages) {
      self->received += messages;
      ++self->deliveries;
    });
    return node;
  }
  std::unique_ptr<Node> open() { return open(anywhere()); }

  // The limit only keeps a broken test from hanging.
  bool eventually(std::function<bool()> condition, Duration interval = 1ms) {
    return loop_->run(await(std::move(condition), interval));
  }

  size_t turns_in(Duration duration) {
    const size_t before = turns_;
    loop_->run(pass(duration));
    return turns_ - before;
  }

  std::unique_ptr<EventLoop> loop_ = EventLoop::create().value();
  FabricChoice choice_;

 private:
  static Task<> pass(Duration duration) { co_await sleep_for(duration); }

  static Task<bool> await(std::function<bool()> condition, Duration interval) {
    for (const Instant limit = now() + 60s; now() < limit;) {
      if (condition()) co_return true;
      co_await sleep_for(interval);
    }
    co_return false;
  }

  bool poll() override {
    ++turns_;
    return false;
  }

  size_t turns_ = 0;
};

}  // namespace weft
