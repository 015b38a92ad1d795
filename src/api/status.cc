#include "api/status.h"

#include <string>

namespace ridge {
namespace {

void Describe(const WorkerState& worker, const Fleet& fleet, v1::WorkerStatus& out) {
  const WorkerInfo& info = worker.info();
  out.set_name(info.name);
  out.set_role(std::string(Name(info.role)));
  out.set_host(info.host);
  out.set_pid(info.pid);
  out.set_device(info.device);
  out.set_description(info.description);
  out.set_weights(std::string(Name(info.precision.weights)));
  out.set_activations(std::string(Name(info.precision.activations)));
  out.set_layer_parameter_bytes(info.roofline.parameter_bytes.layers);
  out.set_head_parameter_bytes(info.roofline.parameter_bytes.head);
  out.set_ready(worker.ready);
  out.set_requests(worker.reported().sequences);
  out.set_requests_total(worker.served);
  out.set_busy_seconds(worker.busy_time().count());
  out.set_pages(info.pages);
  out.set_pages_in_use(worker.reported().pages_in_use);
  out.set_flops_per_second(worker.cost().roofline().flops_per_second);
  out.set_bytes_per_second(worker.cost().roofline().bytes_per_second);
  for (const auto& [peer, link] : worker.links) {
    v1::LinkStatus& added = *out.add_links();
    added.set_peer(fleet.workers().at(peer).info().name);
    added.set_transport(link.transport);
    added.set_bytes_per_second(link.bytes_per_second);
    added.set_error(link.error.value_or(""));
  }
}

}  // namespace

v1::StatusResponse StatusOf(const Scheduler& scheduler, const ServedModel& model) {
  v1::StatusResponse status;
  status.set_ready(scheduler.ready());
  status.set_model(model.name);
  status.set_max_context(model.shape.max_context);
  status.set_vocab_size(model.shape.vocab);
  status.set_policy(std::string(Name(scheduler.placement().policy)));
  status.set_queued(scheduler.queued());
  status.set_running(scheduler.running());
  for (const auto& [id, worker] : scheduler.fleet().workers()) {
    Describe(worker, scheduler.fleet(), *status.add_workers());
  }
  return status;
}

}  // namespace ridge
