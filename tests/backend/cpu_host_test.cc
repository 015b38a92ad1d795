// The CPU backend's threads, and its reading of the host's limits.
#include <algorithm>

#include "backend/cpu/host.h"
#include "backend/cpu/thread_pool.h"
#include "base/units.h"
#include "support/catch.h"
#include "support/temp_folder.h"

namespace ridge::cpu {
namespace {

TEST_CASE("a loop runs each task once, and no two at once under one thread number", "[cpu]") {
  ThreadPool pool(GENERATE(1, 2, 9));
  std::vector<std::atomic<int>> busy(pool.size());
  std::atomic<int> clashes = 0;
  int wrong_loops = 0;
  for (int loop = 0; loop < 2000; ++loop) {
    std::vector<int> runs(loop % 23);
    pool.Run(static_cast<int>(runs.size()), [&](int task, int thread) {
      clashes += busy.at(thread)++;
      if (loop % 50 == 0) std::this_thread::sleep_for(std::chrono::microseconds(200));
      ++runs[task];
      --busy[thread];
    });
    wrong_loops += std::count(runs.begin(), runs.end(), 1) != std::ssize(runs);
  }
  CHECK(wrong_loops == 0);
  CHECK(clashes == 0);
}

TEST_CASE("the share of a thread that is held up is done by the others", "[cpu]") {
  constexpr int kTasks = 40;
  ThreadPool pool(2);
  std::atomic<int> started = 0;
  std::atomic<int> done = 0;
  pool.Run(kTasks, [&](int /*task*/, int /*thread*/) {
    if (started++ == 0) {
      while (done < kTasks - 1) std::this_thread::yield();
    }
    ++done;
  });
  CHECK(done == kTasks);
}

// The files that a kernel would show, on a host with 8 GiB available.
class FakeHost {
 public:
  explicit FakeHost(const std::string& cgroups) {
    Write("proc/meminfo", "MemTotal: 16777216 kB\nMemFree: 1024 kB\nMemAvailable: 8388608 kB\n");
    Write("proc/self/cgroup", cgroups);
  }

  void Write(const std::string& name, const std::string& text) const {
    std::filesystem::create_directories((root() / name).parent_path());
    folder_.Write(name, text);
  }
  const std::filesystem::path& root() const { return folder_.path(); }

 private:
  TempFolder folder_;
};

TEST_CASE("the tightest enclosing cgroup of version 2 sets the limits", "[cpu]") {
  const FakeHost host("0::/pod/box\n");
  const int unlimited = UsableCores(host.root());
  host.Write("sys/fs/cgroup/pod/box/cpu.max", "max 100000\n");
  host.Write("sys/fs/cgroup/pod/box/memory.max", "max\n");
  CHECK(UsableCores(host.root()) == unlimited);
  CHECK(AvailableMemoryBytes(host.root()) == 8 * kGiB);

  host.Write("sys/fs/cgroup/pod/cpu.max", "150000 100000\n");
  host.Write("sys/fs/cgroup/pod/memory.max", "1000\n");
  host.Write("sys/fs/cgroup/pod/memory.current", "900\n");
  host.Write("sys/fs/cgroup/pod/memory.stat", "anon 400\ninactive_file 300\nactive_file 200\n");
  CHECK(UsableCores(host.root()) == 1);
  CHECK(AvailableMemoryBytes(host.root()) == 600);
}

TEST_CASE("a container's cgroup of version 1 is found at the root of its mount", "[cpu]") {
  const FakeHost host("4:memory:/docker/1f\n3:cpuset:/\n2:cpu,cpuacct:/docker/1f\n");
  const int unlimited = UsableCores(host.root());
  host.Write("sys/fs/cgroup/cpu/cpu.cfs_period_us", "100000\n");
  host.Write("sys/fs/cgroup/cpu/cpu.cfs_quota_us", "-1\n");
  host.Write("sys/fs/cgroup/memory/memory.limit_in_bytes", "9223372036854771712\n");
  CHECK(UsableCores(host.root()) == unlimited);
  CHECK(AvailableMemoryBytes(host.root()) == 8 * kGiB);

  host.Write("sys/fs/cgroup/cpu/cpu.cfs_quota_us", "50000\n");
  host.Write("sys/fs/cgroup/memory/memory.limit_in_bytes", "1000\n");
  host.Write("sys/fs/cgroup/memory/memory.usage_in_bytes", "900\n");
  host.Write("sys/fs/cgroup/memory/memory.stat", "inactive_file 1\ntotal_inactive_file 300\n");
  CHECK(UsableCores(host.root()) == 1);
  CHECK(AvailableMemoryBytes(host.root()) == 400);
}

}  // namespace
}  // namespace ridge::cpu
