// Checks a client's request and turns it into tokens. Any thread may call these. Each throws an
// Error that names the field at fault.
#pragma once

#include <vector>

#include "api/served_model.h"
#include "protocol/request.h"
#include "ridge/v1/inference.pb.h"
#include "text/reply_decoder.h"

namespace ridge {

struct Accepted {
  Request request;
  ReplyDecoder decoder;
};

Accepted Accept(const v1::GenerateRequest& request, const ServedModel& model);

std::vector<TokenId> Tokenize(const v1::TokenizeRequest& request, const ServedModel& model);

}  // namespace ridge
