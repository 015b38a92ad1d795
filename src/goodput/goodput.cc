#include "goodput/goodput.h"

#include <algorithm>
#include <cmath>

namespace ridge {
namespace {

constexpr double kMostSpeedUp = 64;
constexpr double kMostSlowDown = 16;

bool Within(std::optional<Seconds> time, std::optional<Seconds> target) {
  return !time || !target || *time <= *target;
}

// Each phase may run on the worker that suits it.
bool InReach(const TraceRequest& request, const Slo& slo, const std::vector<CostModel>& workers) {
  const auto any_can = [&](const Work& work, std::optional<Seconds> target) {
    return workers.empty() || std::ranges::any_of(workers, [&](const CostModel& worker) {
             return Within(worker.Predict(work), target);
           });
  };
  return any_can(Work::Prompt(request.input_tokens, 0), slo.ttft) &&
         (request.output_tokens == 1 || any_can(ReplyStepWork(request), slo.tpot));
}

}  // namespace

Work ReplyStepWork(const TraceRequest& request) {
  return Work::Decode(1, request.input_tokens + request.output_tokens / 2);
}

Scorecard::Scorecard(const Trace& requests, const Slo& slo, const std::vector<CostModel>& workers)
    : slo_(slo), tenth_of_(requests.size()) {
  std::vector<size_t> judged;
  for (size_t i = 0; i < requests.size(); ++i) {
    if (InReach(requests[i], slo, workers)) judged.push_back(i);
  }
  std::ranges::stable_sort(judged, {}, [&](size_t i) { return requests[i].input_tokens; });
  size_t rank = 0;
  for (int tenth = 0; tenth < kTenths; ++tenth) {
    for (; rank < judged.size() * (tenth + 1) / kTenths; ++rank) {
      tenth_of_[judged[rank]] = tenth;
      ++tenths_[tenth].size;
    }
  }
}

void Scorecard::Record(size_t request, const std::optional<ReplyTimes>& reply) {
  const std::optional<int> index = tenth_of_[request];
  if (!index) return;
  Tenth& tenth = tenths_[*index];
  const bool met =
      reply && Within(reply->first_token, slo_.ttft) && Within(reply->per_token, slo_.tpot);
  ++(met ? tenth.met : tenth.missed);
  lost_ = lost_ || tenth.size - tenth.missed < MustMeet(*index);
}

Attainment Scorecard::attainment() const {
  Attainment attainment;
  double worst = 1;
  for (const Tenth& tenth : tenths_) {
    if (tenth.size == 0) continue;
    attainment.judged += tenth.size;
    attainment.met += tenth.met;
    worst = std::min(worst, tenth.met / static_cast<double>(tenth.size));
  }
  attainment.out_of_reach = static_cast<int>(tenth_of_.size()) - attainment.judged;
  if (attainment.judged > 0) attainment.worst_tenth = worst;
  return attainment;
}

int Scorecard::MustMeet(int tenth) const {
  return static_cast<int>(std::ceil(kRequiredAttainment * tenths_[tenth].size));
}

SearchResult SearchTimeScale(double first, const std::function<bool(double scale)>& passes,
                             const SearchSteps& steps) {
  SearchResult result;
  double step = steps.first;
  for (double scale = first; scale >= first / kMostSpeedUp && scale <= first * kMostSlowDown;) {
    (passes(scale) ? result.passed : result.missed) = scale;
    if (!result.passed || !result.missed) {
      scale = result.passed ? scale / step : scale * step;
      step = std::min(2.0, step * step);
    } else if (*result.passed > *result.missed * steps.resolution) {
      scale = std::sqrt(*result.passed * *result.missed);
    } else {
      break;
    }
  }
  return result;
}

}  // namespace ridge
