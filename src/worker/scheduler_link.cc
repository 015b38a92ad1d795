#include "worker/scheduler_link.h"

#include <utility>

#include "wire/rpc.h"

namespace ridge {
namespace {

constexpr auto kDialTimeout = std::chrono::seconds(10);

}  // namespace

SchedulerLink::SchedulerLink(std::string address)
    : address_(std::move(address)), stub_(fleet::Fleet::NewStub(Dial(address_))) {}

SchedulerLink::~SchedulerLink() { context_.TryCancel(); }

fleet::Description SchedulerLink::Describe() {
  grpc::ClientContext context;
  context.set_wait_for_ready(true);
  context.set_deadline(std::chrono::system_clock::now() + kDialTimeout);
  fleet::DescribeRequest request;
  request.set_protocol_version(kProtocolVersion);
  fleet::Description description;
  CheckCall(stub_->Describe(&context, request, &description), address_);
  return description;
}

void SchedulerLink::Join(const WorkerInfo& info, const KvIdentity& identity,
                         std::function<void(std::vector<Command>)> on_commands,
                         std::function<void(const Error&)> on_lost) {
  stream_ = stub_->Join(&context_);
  fleet::WorkerMessage hello;
  *hello.mutable_hello() = ToWire(info, identity);
  stream_->Write(hello);
  fleet::Commands first;
  if (!stream_->Read(&first)) {
    CheckCall(stream_->Finish(), address_);
    throw Error(ErrorCode::kUnavailable, "the scheduler at {} hung up", address_);
  }
  reader_ = std::jthread([this, commands = std::move(first), on_commands = std::move(on_commands),
                          on_lost = std::move(on_lost)]() mutable {
    try {
      do {
        on_commands(FromWire(commands));
      } while (stream_->Read(&commands));
      throw Error(ErrorCode::kUnavailable,
                  "lost the scheduler at {}: it stopped, or dropped this worker for its silence",
                  address_);
    } catch (const Error& error) {
      on_lost(error);
    }
  });
}

void SchedulerLink::Send(const Report& report) {
  fleet::WorkerMessage message;
  *message.mutable_report() = ToWire(report);
  stream_->Write(message);  // If this fails, so does the reader, which reports it.
}

}  // namespace ridge
