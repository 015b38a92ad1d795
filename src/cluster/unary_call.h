#pragma once

#include <grpcpp/server_context.h>
#include <grpcpp/support/async_unary_call.h>

#include <functional>
#include <memory>

#include "cluster/event_loop.h"
#include "wire/rpc.h"

namespace ridge {

// One call of a unary method, answered once from the loop.
template <typename Request, typename Response>
class UnaryCall : public std::enable_shared_from_this<UnaryCall<Request, Response>> {
 public:
  using Handler = std::function<void(const std::shared_ptr<UnaryCall>&)>;

  explicit UnaryCall(EventLoop& loop) : loop_(loop) {}

  // Hands every call of `method`, one of the service's Request... members, to `handler` until the
  // server shuts down. An Error that the handler throws is the call's answer.
  template <typename Service, typename Method>
  static void Serve(EventLoop& loop, Service& service, Method method, const Handler& handler) {
    const auto call = std::make_shared<UnaryCall>(loop);
    void* arrived = loop.Tag([&loop, &service, method, handler, call](bool ok) {
      if (!ok) return;
      Serve(loop, service, method, handler);
      try {
        handler(call);
      } catch (const Error& error) {
        call->Fail(error);
      }
    });
    (service.*method)(&call->context_, &call->request_, &call->writer_, loop.queue(), loop.queue(),
                      arrived);
  }

  const Request& request() const { return request_; }
  void Reply(const Response& response) { writer_.Finish(response, grpc::Status::OK, KeepAlive()); }
  void Fail(const Error& error) { writer_.FinishWithError(ToStatus(error), KeepAlive()); }

 private:
  void* KeepAlive() {
    return loop_.Tag([self = this->shared_from_this()](bool) {});
  }

  EventLoop& loop_;
  grpc::ServerContext context_;
  Request request_;
  grpc::ServerAsyncResponseWriter<Response> writer_{&context_};
};

}  // namespace ridge
