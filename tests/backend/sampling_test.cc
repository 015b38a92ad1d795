// The sampling of any backend, judged from the logits that it reports.
#include <algorithm>
#include <cmath>
#include <numeric>

#include "backend/session.h"
#include "engine/noise.h"
#include "support/catch.h"

namespace ridge {
namespace {

// Float32 sums of probabilities, and scores of size up to 100, are good to about this much.
constexpr double kSlack = 1e-4;

RandomCheckpoint WithVocab(int vocab) {
  return {.shape = {.layers = 1,
                    .hidden = 64,
                    .heads = 1,
                    .kv_heads = 1,
                    .head_dim = 64,
                    .ffn = 64,
                    .vocab = vocab,
                    .max_context = 256}};
}

// The smallest logit that sampling.h keeps, with top_p moved by `slack`.
float Cutoff(const std::vector<float>& descending, const Sampling& sampling, double slack) {
  const float* logits = descending.data();
  const int vocab = static_cast<int>(descending.size());
  int count = sampling.top_k > 0 ? std::min(sampling.top_k, vocab) : vocab;
  while (count < vocab && logits[count] == logits[count - 1]) ++count;
  if (sampling.top_p == 1) return logits[count - 1];

  const auto weight = [&](int rank) {
    return std::exp((double{logits[rank]} - logits[0]) / sampling.temperature);
  };
  double total = 0;
  for (int rank = 0; rank < count; ++rank) total += weight(rank);
  double reached = 0;
  for (int rank = 0; rank < count; ++rank) {
    reached += weight(rank) / total;
    if (reached >= sampling.top_p + slack) return logits[rank];
  }
  return logits[count - 1];
}

void CheckDraw(const Session::Sample& sample, int position) {
  const auto& [sampling, token, logits] = sample;
  const auto best = std::max_element(logits.begin(), logits.end());
  if (sampling.temperature == 0) {
    CHECK(token == best - logits.begin());
    return;
  }
  const GumbelNoise noise(sampling.seed, position);
  const auto score = [&](TokenId id) {
    return (double{sample.logits.at(id)} - *best) / sample.sampling.temperature + noise(id);
  };
  std::vector<float> descending = logits;
  std::sort(descending.data(), descending.data() + descending.size(), std::greater());
  CHECK(logits.at(token) >= Cutoff(descending, sampling, kSlack));

  const float surely_kept = Cutoff(descending, sampling, -kSlack);
  double best_score = -INFINITY;
  for (TokenId id = 0; id < std::ssize(logits); ++id) {
    if (logits[id] >= surely_kept) best_score = std::max(best_score, score(id));
  }
  CHECK(score(token) >= best_score - kSlack);
}

// Draws with many settings in one batch, `rounds` times with new seeds.
void CheckDraws(const RandomCheckpoint& options, int rounds) {
  const std::vector<Sampling> settings = {
      {0, 0, 1},         {0, 5, 0.5F},  {1, 0, 1},       {0.3F, 0, 1}, {5, 0, 1},
      {1e-6F, 0, 1},     {2, 1, 1},     {3, 2, 1},       {4, 40, 1},   {50, 300, 1},
      {1, 1 << 30, 1},   {1, 0, 1e-6F}, {1, 0, 0.3F},    {2, 0, 0.9F}, {100, 0, 0.5F},
      {0.7F, 0, 0.999F}, {3, 7, 0.6F},  {1.5F, 50, 0.8F}};
  const TestModel model(options);
  Session session(model, {});
  for (int round = 0; round < rounds; ++round) {
    std::vector<Move> moves;
    for (int row = 0; row < std::ssize(settings); ++row) {
      moves.push_back({row, round == 0 ? 1 + row % 3 : Move::kLastSample, settings[row]});
      moves.back().sampling->seed = 0x123456789abcdef * (round * settings.size() + row);
    }
    session.Run(moves);
  }
  for (int row = 0; row < std::ssize(settings); ++row) {
    for (const auto& [position, sample] : session.sequence(row).samples) {
      CAPTURE(row, position);
      CheckDraw(sample, position);
    }
  }
}

TEST_CASE("a draw is the best noisy score among the tokens kept", "[sampling]") {
  SECTION("small vocabulary") { CheckDraws(WithVocab(1003), 12); }
  SECTION("large vocabulary") { CheckDraws(WithVocab(70001), 1); }
  SECTION("every logit tied with many others") {
    RandomCheckpoint options = WithVocab(1024);
    options.edit = [](const std::string& name, std::span<float> values) {
      constexpr size_t kPeriod = size_t{97} * 64;
      if (name != "lm_head.weight") return;
      for (size_t i = kPeriod; i < values.size(); ++i) values[i] = values[i - kPeriod];
    };
    CheckDraws(options, 12);
  }
}

TEST_CASE("draws follow the softmax of the logits kept", "[sampling]") {
  constexpr int kKept = 8;
  constexpr float kTemperature = 0.7F;
  const TestModel model(WithVocab(64));
  Session session(model, {});
  const int rows = std::min(200, session.info().max_rows);
  for (int round = 0; round < 16; ++round) {
    std::vector<Move> moves;
    for (int row = 0; row < rows; ++row) {
      moves.push_back({row, 1, Sampling{kTemperature, kKept, 1, static_cast<uint64_t>(row)}});
    }
    session.Run(moves);
  }

  // Each draw has logits of its own, so outcomes are counted by rank.
  std::vector<double> expected(kKept);
  std::vector<double> observed(kKept);
  for (int row = 0; row < rows; ++row) {
    for (const auto& [position, sample] : session.sequence(row).samples) {
      std::vector<float> top = sample.logits;
      std::sort(top.begin(), top.end(), std::greater());
      if (std::adjacent_find(&top[0], &top[kKept + 1]) != &top[kKept + 1]) continue;
      top.resize(kKept);
      ++observed.at(std::find(top.begin(), top.end(), sample.logits.at(sample.token)) -
                    top.begin());
      for (float& logit : top) logit = std::exp(logit / kTemperature);
      const double total = std::accumulate(top.begin(), top.end(), 0.0);
      for (int rank = 0; rank < kKept; ++rank) expected[rank] += top[rank] / total;
    }
  }
  double chi_square = 0;
  for (int rank = 0; rank < kKept; ++rank) {
    chi_square += std::pow(observed[rank] - expected[rank], 2) / expected[rank];
  }
  CHECK(chi_square < 29.9);  // Exceeded once in 10,000 with 7 degrees of freedom.
}

TEST_CASE("logits that are not finite still give a token of the vocabulary", "[sampling]") {
  constexpr int kVocab = 320;
  const std::string tensor = GENERATE("lm_head.weight", "model.norm.weight");
  const float poison = GENERATE(NAN, INFINITY);
  CAPTURE(tensor, poison);
  RandomCheckpoint options = WithVocab(kVocab);
  options.edit = [&](const std::string& name, std::span<float> values) {
    if (name == tensor) values.front() = values.back() = poison;
  };
  const TestModel model(options);
  Session session(model, {});
  std::vector<Move> moves = {{0, 1, Sampling{0, 0, 1}},
                             {1, 1, Sampling{1, 0, 1}},
                             {2, 1, Sampling{1, 5, 1}},
                             {3, 1, Sampling{1, 0, 0.5F}},
                             {4, 1, Sampling{1, 5, 0.5F}}};
  session.Run(moves);
  for (Move& move : moves) move.tokens = Move::kLastSample;
  session.Run(moves);
  for (const Move& move : moves) {
    for (const auto& [position, sample] : session.sequence(move.sequence).samples) {
      CHECK(sample.token >= 0);
      CHECK(sample.token < kVocab);
    }
  }
}

}  // namespace
}  // namespace ridge
