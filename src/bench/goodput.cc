#include "bench/goodput.h"

#include <algorithm>
#include <cmath>

#include "bench/ceiling.h"
#include "bench/figures.h"

namespace ridge::bench {
namespace {

constexpr double kResolution = 1.05;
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
  return any_can(PromptWork(request.input_tokens, 0), slo.ttft) &&
         (request.output_tokens == 1 ||
          any_can(Work::Decode(1, request.input_tokens + request.output_tokens / 2), slo.tpot));
}

}  // namespace

Attainment AttainmentOf(const Run& run, const Slo& slo, const std::vector<CostModel>& workers) {
  Attainment attainment;
  std::vector<const Exchange*> judged;
  for (const Exchange& exchange : run.exchanges) {
    if (!exchange.timed) continue;
    if (InReach(exchange.request, slo, workers)) {
      judged.push_back(&exchange);
    } else {
      ++attainment.out_of_reach;
    }
  }
  attainment.judged = static_cast<int>(judged.size());
  if (judged.empty()) return attainment;

  std::ranges::stable_sort(judged, {}, [](const Exchange* e) { return e->request.input_tokens; });
  const auto meets = [&](const Exchange* e) {
    return e->completed() && Within(FirstTokenTime(*e), slo.ttft) &&
           Within(PerTokenTime(*e), slo.tpot);
  };
  attainment.worst_tenth = 1;
  for (int64_t tenth = 0; tenth < 10; ++tenth) {
    const auto begin = judged.begin() + attainment.judged * tenth / 10;
    const auto end = judged.begin() + attainment.judged * (tenth + 1) / 10;
    if (begin == end) continue;
    const auto met = static_cast<int>(std::count_if(begin, end, meets));
    attainment.met += met;
    attainment.worst_tenth =
        std::min(attainment.worst_tenth, met / static_cast<double>(end - begin));
  }
  return attainment;
}

SearchResult SearchTimeScale(double first, const std::function<bool(double scale)>& passes) {
  SearchResult result;
  for (double scale = first; scale >= first / kMostSpeedUp && scale <= first * kMostSlowDown;) {
    (passes(scale) ? result.passed : result.missed) = scale;
    if (!result.passed || !result.missed) {
      scale *= result.passed ? 0.5 : 2;
    } else if (*result.passed > *result.missed * kResolution) {
      scale = std::sqrt(*result.passed * *result.missed);
    } else {
      break;
    }
  }
  return result;
}

}  // namespace ridge::bench
