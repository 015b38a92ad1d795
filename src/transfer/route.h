#pragma once

#include <ucp/api/ucp.h>

#include <string>
#include <string_view>

namespace ridge {

// UCX's own account of a connected endpoint's lanes. Version 1.13 has no other way to ask.
std::string DescribeEndpoint(ucp_ep_h endpoint);

// Of the lanes in such an account, the transport that carries a put which cannot be a plain copy
// into a mapping of the peer's pool.
std::string NetworkTransport(std::string_view description);

}  // namespace ridge
