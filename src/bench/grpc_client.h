#pragma once

#include <memory>
#include <string>

#include "bench/client.h"

namespace ridge::bench {

// A client of inference.proto, with all its streams on one connection.
std::unique_ptr<Client> MakeGrpcClient(const std::string& address);

}  // namespace ridge::bench
