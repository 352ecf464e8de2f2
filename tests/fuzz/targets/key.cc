// Key files, and the credentials in hellos.
#include "common/trust/keyring.h"
#include "tests/fakes/simulation.h"
#include "tests/fuzz/targets/targets.h"

namespace weft::fuzz {
namespace {

std::vector<Key> keys() {
  const Key limited = Key().client_key(
      {.name = "limited", .serial = 2, .squash_root = true, .root = InodeId{9}, .project = 1});
  return {Key(), limited, limited.pass()};
}

std::vector<std::string> seeds() {
  std::vector<std::string> inputs;
  Simulation simulation(1);
  simulation.start("client").enter([&] {
    for (const Key& key : keys()) {
      inputs.push_back(key.text());
      if (key.rights().level != Needs::server_key) inputs.push_back(Keyring(key, {}).credential());
    }
  });
  return inputs;
}

bool run(std::string_view input) {
  if (const auto key = Key::parse(input)) {
    WEFT_ASSERT(Key::parse(key->text()).value() == *key);
    return true;
  }
  const auto holder = Keyring(Key(), {}).recognise(std::string(input));
  if (!holder || input.empty()) return false;
  // No change to a credential gives it other rights.
  WEFT_ASSERT((*holder)->rights.squash_root && (*holder)->rights.confined());
  return true;
}

}  // namespace

Target key() { return {.name = "key", .quick_runs = 5000, .seeds = seeds, .run = run}; }

}  // namespace weft::fuzz
