#include "cluster/fleet_service.h"

#include <spdlog/spdlog.h>

#include <optional>
#include <utility>

#include "cluster/unary_call.h"
#include "config/settings.h"
#include "wire/rpc.h"

namespace ridge {
namespace {

// Silence is counted in ticks rather than by the clock, so that a scheduler which was itself
// stalled does not wake up and blame every worker.
constexpr Seconds kTick{0.25};
constexpr int kMaxSilentTicks = 20;

}  // namespace

// Kept alive by its pending operations.
class FleetService::Stream : public std::enable_shared_from_this<Stream> {
 public:
  explicit Stream(FleetService& owner) : owner_(owner) {}

  void Await(void* tag) {
    owner_.service_.RequestJoin(&context_, &stream_, owner_.loop_.queue(), owner_.loop_.queue(),
                                tag);
  }

  void Read() {
    stream_.Read(&incoming_, owner_.loop_.Tag([self = shared_from_this()](bool ok) {
      if (ok && !self->dropped_) {
        self->OnMessage();
      } else {
        self->Drop("its connection closed");
      }
    }));
  }

  void Tick() {
    if (++silent_ticks_ == kMaxSilentTicks) {
      Drop("it was silent for " + FormatDuration(kMaxSilentTicks * kTick));
    }
  }

 private:
  void OnMessage() {
    silent_ticks_ = 0;
    try {
      if (id_) {
        owner_.cluster_.Receive(*id_, FromWire(incoming_.report()));
      } else {
        Admit();
      }
      Read();
    } catch (const Error& error) {
      if (id_) {
        Drop(error.what());
      } else {
        Refuse(error);
      }
    }
  }

  void Admit() {
    WorkerInfo info = FromWire(incoming_.hello(), owner_.identity_);
    CheckWorkerName(info.name);
    id_ = owner_.cluster_.Join(std::move(info), [this](const std::vector<Command>& commands) {
      AppendToWire(commands, outgoing_);
      Write();
    });
    Write();  // Even an empty message tells the worker that it has been accepted.
  }

  void Refuse(const Error& error) {
    spdlog::warn("refused a worker: {}", error.what());
    dropped_ = true;
    stream_.Finish(ToStatus(error), owner_.loop_.Tag([self = shared_from_this()](bool) {}));
  }

  // gRPC allows one write at a time. Commands that come meanwhile leave together in the next.
  void Write() {
    if (dropped_ || std::exchange(writing_, true)) return;
    stream_.Write(outgoing_, owner_.loop_.Tag([self = shared_from_this()](bool ok) {
      self->writing_ = false;
      if (ok && self->outgoing_.commands_size() > 0) self->Write();
    }));
    outgoing_.Clear();
  }

  void Drop(std::string_view why) {
    if (std::exchange(dropped_, true)) return;
    context_.TryCancel();
    if (id_) owner_.cluster_.Leave(*id_, why);
  }

  FleetService& owner_;
  grpc::ServerContext context_;
  grpc::ServerAsyncReaderWriter<fleet::Commands, fleet::WorkerMessage> stream_{&context_};
  fleet::WorkerMessage incoming_;
  fleet::Commands outgoing_;
  std::optional<WorkerId> id_;
  int silent_ticks_ = 0;
  bool writing_ = false;
  bool dropped_ = false;
};

FleetService::FleetService(EventLoop& loop, Cluster& cluster, fleet::Description description,
                           KvIdentity identity)
    : loop_(loop),
      cluster_(cluster),
      description_(std::move(description)),
      identity_(std::move(identity)) {}

void FleetService::Start() {
  UnaryCall<fleet::DescribeRequest, fleet::Description>::Serve(
      loop_, service_, &fleet::Fleet::AsyncService::RequestDescribe, [this](const auto& call) {
        CheckProtocolVersion(call->request().protocol_version());
        call->Reply(description_);
      });
  AwaitWorker();
  Tick();
}

void FleetService::AwaitWorker() {
  const auto stream = std::make_shared<Stream>(*this);
  stream->Await(loop_.Tag([this, stream](bool ok) {
    if (!ok) return;
    AwaitWorker();
    streams_.push_back(stream);
    stream->Read();
  }));
}

void FleetService::Tick() {
  if (stopped_) return;
  std::erase_if(streams_, [](const std::weak_ptr<Stream>& stream) { return stream.expired(); });
  for (const std::weak_ptr<Stream>& weak : streams_) {
    if (const auto stream = weak.lock()) stream->Tick();
  }
  loop_.Post([this] { Tick(); }, kTick);
}

}  // namespace ridge
