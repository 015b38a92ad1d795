#pragma once

#include <sys/types.h>

#include <set>
#include <string>
#include <vector>

#include "cluster/local_plan.h"

namespace ridge {

// Child processes, each running `ridge worker`. None outlives this object or this process, however
// it ends. Only the main thread may call it, since the children die with the thread that made them.
class LocalWorkers {
 public:
  struct Exit {
    std::string name;
    bool said_why = false;  // It failed in good order, and has logged the cause.
    std::string how;
  };

  // Starts the first worker of each device. The others wait their turn, so that each measures a
  // quiet device and sees how much of its memory is left.
  LocalWorkers(std::vector<LocalWorker> plan, std::string scheduler_address);
  ~LocalWorkers();

  // Given the names now in the fleet, starts those whose turn has come, and kills any child that
  // has been dropped: while it lives, its peers cannot reuse the pages that they granted it.
  void FleetChanged(const std::set<std::string>& names);

  // The names of those that are running and have not yet joined.
  std::vector<std::string> Starting() const;

  // The children that have ended since the last call.
  std::vector<Exit> Reap();

 private:
  struct Child {
    LocalWorker worker;
    pid_t pid = 0;  // Not 0 while it is running or unreaped.
    bool started = false;
    bool joined = false;
  };

  void StartNext();

  std::vector<Child> children_;
  std::string scheduler_address_;
};

}  // namespace ridge
