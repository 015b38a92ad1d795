#include "transfer/route.h"

#include <cstdio>
#include <cstdlib>
#include <memory>
#include <set>
#include <sstream>

#include "base/error.h"

namespace ridge {

std::string DescribeEndpoint(ucp_ep_h endpoint) {
  char* text = nullptr;
  size_t size = 0;
  FILE* stream = open_memstream(&text, &size);
  RIDGE_ASSERT(stream != nullptr);
  ucp_ep_print_info(endpoint, stream);
  std::fclose(stream);
  const std::unique_ptr<char, void (*)(void*)> owner(text, std::free);
  return {text, size};
}

std::string NetworkTransport(std::string_view description) {
  static const std::set<std::string> kSharedMemory = {"sysv", "posix", "xpmem", "cma", "knem"};

  // A lane reads "#  lane[0]:  2:sysv/memory.0 md[2]  -> md[2]/sysv/sysdev[255] rma#0 am".
  std::string messages = "unknown";
  std::istringstream lines{std::string(description)};
  for (std::string line; std::getline(lines, line);) {
    std::istringstream words(line);
    std::string margin, lane, resource;
    if (!(words >> margin >> lane >> resource) || !lane.starts_with("lane[")) continue;
    resource.erase(0, resource.find(':') + 1);
    const std::string name = resource.substr(0, resource.find('/'));

    const bool shared = kSharedMemory.contains(name);
    const bool rdma = !shared && name != "tcp" && !name.starts_with("cuda");
    for (std::string use; words >> use;) {
      if (rdma && use.starts_with("rma")) return name;
      if (use == "am") messages = shared ? "shm" : name;
    }
  }
  return messages;  // With no RDMA lane, UCX makes puts of active messages.
}

}  // namespace ridge
