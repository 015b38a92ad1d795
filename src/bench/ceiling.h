// What the hardware would allow for a run's work. It rests on the devices' peak rates, never on the
// rates that the workers report, which would make every server look perfect.
#pragma once

#include <optional>
#include <vector>

#include "bench/figures.h"
#include "roofline/cost_model.h"

namespace ridge::bench {

// Of one device. They replace those of a recognised one.
struct Peaks {
  std::optional<double> flops_per_second;
  std::optional<double> bytes_per_second;
};

// One roofline for each device, however many workers share it. Empty if a device is neither
// recognised nor covered by `given`.
std::vector<Roofline> DeviceCeilings(const std::vector<WorkerInfo>& workers, const Peaks& given);

// The tokens that the workers' KV pools hold together.
int64_t PoolTokens(const std::vector<WorkerInfo>& workers);

// A figure's share of the roofline is its limit over its measured value.
struct Limits {
  Seconds window{};             // For all the work done in the window.
  Percentiles first_token;      // For each timed prompt alone on an idle device.
  std::optional<Seconds> step;  // For one decode step of the mean batch, if anything was decoded.
  double batch = 0;             // Sequences decoding on one device, on average.
};

// `devices` is not empty, and at least one timed exchange has completed.
Limits LimitsOf(const Run& run, const ModelShape& shape, const std::vector<Roofline>& devices,
                int64_t pool_tokens);

}  // namespace ridge::bench
