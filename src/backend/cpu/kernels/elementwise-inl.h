// The vector type, and kernels that pass once over a row. Only kernels.cc includes this.

HWY_BEFORE_NAMESPACE();
namespace ridge::cpu::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

using FloatTag = hn::ScalableTag<float>;
using Floats = hn::Vec<FloatTag>;
constexpr FloatTag kFloats;
constexpr hn::RebindToUnsigned<FloatTag> kWords;
constexpr int kLanes = hn::MaxLanes(kFloats);
constexpr int kPanelColumns = 2 * kLanes;
static_assert(kWidestPanel % kPanelColumns == 0);

constexpr float kInfinity = std::numeric_limits<float>::infinity();
constexpr float kLog2E = std::numbers::log2e_v<float>;

HWY_INLINE Floats Splat(float value) { return hn::Set(kFloats, value); }
HWY_INLINE Floats Load(const float* from) { return hn::LoadU(kFloats, from); }
HWY_INLINE void Store(Floats values, float* to) { hn::StoreU(values, kFloats, to); }
HWY_INLINE float SumOf(Floats values) { return hn::GetLane(hn::SumOfLanes(kFloats, values)); }
HWY_INLINE float MaxOf(Floats values) { return hn::GetLane(hn::MaxOfLanes(kFloats, values)); }

// 2^x for x < 127, to about two units in the last place, and exactly 1 at 0. It is 0 for NaN and
// below -80, which keeps subnormal numbers, slow on many processors, out of the products.
HWY_INLINE Floats Exp2(Floats x) {
  // Taylor's series, ln(2)^n / n!, from the highest power down.
  constexpr float kSeries[] = {
      1.5403530e-4F, 1.3333558e-3F, 9.6181291e-3F, 5.5504109e-2F, 2.4022651e-1F, 6.9314718e-1F, 1};
  // Adding this rounds x to an integer, and leaves that integer in the lowest bits.
  const Floats rounder = Splat(0x1.8p23F);
  const Floats rounded = hn::Add(x, rounder);
  const Floats fraction = hn::Sub(x, hn::Sub(rounded, rounder));
  Floats power = Splat(kSeries[0]);
#pragma GCC unroll 8
  for (size_t n = 1; n < std::size(kSeries); ++n) {
    power = hn::MulAdd(power, fraction, Splat(kSeries[n]));
  }
  const auto exponent = hn::ShiftLeft<23>(hn::BitCast(kWords, rounded));
  return hn::IfThenElseZero(hn::Gt(x, Splat(-80)),
                            hn::BitCast(kFloats, hn::Add(hn::BitCast(kWords, power), exponent)));
}

HWY_INLINE Floats Silu(Floats x) {
  const Floats decay = Exp2(hn::Min(hn::Mul(x, Splat(-kLog2E)), Splat(80)));
  return hn::Div(x, hn::Add(Splat(1), decay));
}

void Normalize(const float* in, std::span<const float> gain, float epsilon, float* out) {
  const size_t whole = gain.size() - gain.size() % kLanes;
  Floats squares = Splat(0);
  for (size_t i = 0; i < whole; i += kLanes) {
    squares = hn::MulAdd(Load(in + i), Load(in + i), squares);
  }
  float total = SumOf(squares);
  for (size_t i = whole; i < gain.size(); ++i) total += in[i] * in[i];
  const float scale = 1 / std::sqrt(total / static_cast<float>(gain.size()) + epsilon);
  for (size_t i = 0; i < gain.size(); ++i) out[i] = in[i] * scale * gain[i];
}

float Largest(std::span<const float> values) {
  const size_t whole = values.size() - values.size() % kLanes;
  Floats lanes = Splat(-kInfinity);
  for (size_t i = 0; i < whole; i += kLanes) {
    const Floats next = Load(&values[i]);
    lanes = hn::IfThenElse(hn::Gt(next, lanes), next, lanes);
  }
  float largest = MaxOf(lanes);
  for (const float value : values.subspan(whole)) largest = std::max(largest, value);
  return largest;
}

void Exponentiate(std::span<const float> values, float largest, float scale, float* out) {
  for (size_t i = 0; i < values.size(); i += kLanes) {
    Store(Exp2(hn::Mul(hn::Sub(Load(&values[i]), Splat(largest)), Splat(scale))), out + i);
  }
}

}  // namespace
}  // namespace ridge::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
