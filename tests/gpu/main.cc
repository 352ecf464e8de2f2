#include <sys/wait.h>

#include <cstdio>

#include "gpu_fixture.h"

namespace weft::gpu {
namespace {

constexpr int skipped_status = 77;

LocalCluster* running = nullptr;

// In a child, so that a test can still see a process in which CUDA has not started.
bool find_gpu() {
  if (const pid_t child = ::fork(); child != 0) {
    int status = 1;
    return child > 0 && ::waitpid(child, &status, 0) == child && status == 0;
  }
  const auto gpus = list_gpus();
  fmt::print(stderr, "{}\n",
             gpus ? "GPU: " + gpus->front().name : "Skipped: " + gpus.error().message());
  ::_exit(gpus ? 0 : 1);
}

}  // namespace

LocalCluster& cluster() { return *running; }

std::string run_check(std::string_view environment) {
  const std::string command = fmt::format("{} '{}' gpu check --json --cluster '{}'", environment,
                                          weft_program(), cluster().config());
  const std::unique_ptr<FILE, int (*)(FILE*)> pipe(::popen(command.c_str(), "r"), ::pclose);
  std::string report(16 * kib, '\0');
  report.resize(std::fread(report.data(), 1, report.size(), pipe.get()));
  return report;
}

const std::string& Gpu::path() {
  static const std::string found = [] -> std::string {
    if (const char* demanded = std::getenv("WEFT_TEST_GPU_PATH")) return demanded;
    return run_check().starts_with(R"({"path":"direct")") ? "direct" : "staged";
  }();
  return found;
}

}  // namespace weft::gpu

int main(int argc, char** argv) {
  testing::InitGoogleTest(&argc, argv);
  // Where a path is demanded, a missing GPU is a failure.
  if (!weft::gpu::find_gpu()) {
    return std::getenv("WEFT_TEST_GPU_PATH") == nullptr ? weft::gpu::skipped_status : 1;
  }
  weft::gpu::LocalCluster cluster(1);
  weft::gpu::running = &cluster;
  return RUN_ALL_TESTS();
}
