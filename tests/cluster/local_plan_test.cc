#include "cluster/local_plan.h"

#include "support/catch.h"

namespace ridge {
namespace {

constexpr Device kCpu{Device::Kind::kCpu};

TEST_CASE("with no workers listed, there is one for each GPU or one on the CPU") {
  const std::vector<LocalWorker> gpus = PlanLocalWorkers({}, {.gpus = 2, .cores = 8});
  REQUIRE(gpus.size() == 2);
  CHECK(Name(gpus[1].settings.device) == "cuda:1");
  CHECK(gpus[1].memory_share == 1);

  const std::vector<LocalWorker> cpu = PlanLocalWorkers({}, {.gpus = 0, .cores = 8});
  REQUIRE(cpu.size() == 1);
  CHECK(cpu[0].settings.device == kCpu);
  CHECK(cpu[0].settings.threads == 8);
}

TEST_CASE("workers on one GPU end up with equal parts of what a stated amount leaves") {
  const Settings settings{
      .workers = {
          {{.name = "a"}, {.name = "b"}, {.name = "fixed", .memory_bytes = 20}, {.name = "c"}}}};
  double free = 80;
  for (const LocalWorker& worker : PlanLocalWorkers(settings, {.gpus = 1})) {
    const auto stated = worker.settings.memory_bytes;
    const double taken = stated ? static_cast<double>(*stated) : free * worker.memory_share;
    CHECK(taken == Approx(20));
    free -= taken;
  }
  CHECK(free == Approx(0).margin(1e-9));
}

TEST_CASE("device auto takes a GPU that no other worker has named") {
  const Settings settings{
      .workers = {{{.name = "a"}, {.name = "b", .device = {Device::Kind::kCuda, 0}}}}};
  CHECK(Name(PlanLocalWorkers(settings, {.gpus = 2})[0].settings.device) == "cuda:1");
}

TEST_CASE("CPU workers share the cores that are not spoken for") {
  const Settings settings{.workers = {{{.name = "a", .device = kCpu, .threads = 10},
                                       {.name = "b", .device = kCpu},
                                       {.name = "c", .device = kCpu},
                                       {.name = "gpu"}}}};
  const std::vector<LocalWorker> plan = PlanLocalWorkers(settings, {.gpus = 1, .cores = 16});
  CHECK(plan[0].settings.threads == 10);
  CHECK(plan[1].settings.threads == 3);
  CHECK(plan[2].settings.threads == 3);
  CHECK(plan[2].memory_share == Approx(1.0 / 3));
}

}  // namespace
}  // namespace ridge
