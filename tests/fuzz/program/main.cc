// libFuzzer's entry points. It leaves the flags that start with two dashes to us:
//
//   weft_fuzzer                                lists the targets
//   weft_fuzzer --target=NAME --seed=DIR       writes that target's seeds
//   weft_fuzzer --target=NAME DIR or FILE...   fuzzes, or replays
#include <sys/prctl.h>

#include <algorithm>
#include <cstdlib>
#include <fstream>

#include <fmt/format.h>

#include "tests/fuzz/targets/targets.h"

namespace {

weft::fuzz::Target target;

std::string_view value_of(std::span<char*> words, std::string_view flag) {
  for (const std::string_view word : words) {
    if (word.starts_with(flag)) return word.substr(flag.size());
  }
  return "";
}

int write_seeds(std::string_view folder) {
  for (int number = 0; const std::string& seed : target.seeds()) {
    const std::string path = fmt::format("{}/seed-{}", folder, number++);
    if (std::ofstream(path, std::ios::binary) << seed << std::flush) continue;
    fmt::print(stderr, "cannot write {}\n", path);
    return 1;
  }
  return 0;
}

}  // namespace

// NOLINTBEGIN(readability-identifier-naming, readability-non-const-parameter): libFuzzer's own.
extern "C" size_t LLVMFuzzerMutate(uint8_t* data, size_t size, size_t max_size);

extern "C" int LLVMFuzzerInitialize(int* argc, char*** argv) {
  const std::span words(*argv, *argc);
  const auto all = weft::fuzz::all_targets();
  const auto found =
      std::ranges::find(all, value_of(words, "--target="), &weft::fuzz::Target::name);
  if (found == all.end()) {
    for (const auto& each : all) fmt::print("{}\n", each.name);
    std::exit(words.size() == 1 ? 0 : 2);
  }
  target = *found;
  weft::fuzz::silence_logs();
  ::prctl(PR_SET_THP_DISABLE, 1, 0, 0, 0);  // Each run maps new buffers, and touches few bytes.
  if (const auto folder = value_of(words, "--seed="); !folder.empty())
    std::exit(write_seeds(folder));
  return 0;
}

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  target.run({reinterpret_cast<const char*>(data), size});
  return 0;
}

// Most changes of bytes only break a message's framing.
extern "C" size_t LLVMFuzzerCustomMutator(uint8_t* data, size_t size, size_t max_size,
                                          unsigned seed) {
  weft::SeededRandom random(seed);
  if (!target.is_protobuf || random.chance(0.2)) return LLVMFuzzerMutate(data, size, max_size);
  const std::string mutant = weft::fuzz::mutate_message({data, data + size}, random);
  return mutant.copy(reinterpret_cast<char*>(data), max_size);
}
// NOLINTEND(readability-identifier-naming, readability-non-const-parameter)
