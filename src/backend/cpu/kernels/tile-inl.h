// The one inner loop behind every product, attention's included. Only kernels.cc includes this.
//
// Each output is a single chain of multiply-adds over the inputs in rising order. Tiles of every
// size therefore give the same bits, and get their speed from running many chains side by side.

HWY_BEFORE_NAMESPACE();
namespace ridge::cpu::HWY_NAMESPACE {
namespace {

// A tile's rows times its panels. Twice this many sums stay in registers: AVX2 has 16.
constexpr int kTileRows = HWY_TARGET == HWY_AVX3 ? 8 : 6;

// A tile of few rows takes several panels, which also gives the memory several streams.
constexpr int TilePanels(int rows) { return kTileRows / rows; }

// out = in x panels, or out += that.
struct Tile {
  Rows in;
  int inputs = 0;
  const std::byte* panel = nullptr;
  size_t panel_bytes = 0;
  Rows out;
  bool add = false;

  // With each input, the tile prefetches from here and moves on by the step; likewise at a panel's
  // distance for each further panel.
  const std::byte* prefetch = nullptr;
  size_t prefetch_step = 0;
};

template <DType kType>
constexpr size_t kInputBytes = ElementBytes(kType) * kPanelColumns;

// Widens a panel's weights for one input.
template <DType kType>
HWY_INLINE void LoadWeights(const std::byte* from, Floats& first, Floats& second) {
  if constexpr (kType == DType::kBf16) {
    const auto pairs = hn::LoadU(kWords, reinterpret_cast<const uint32_t*>(from));
    first = hn::BitCast(kFloats, hn::ShiftLeft<16>(pairs));
    second = hn::BitCast(kFloats, hn::And(pairs, hn::Set(kWords, 0xffff0000U)));
  } else if constexpr (kType == DType::kF16) {
    const hn::Rebind<hwy::float16_t, FloatTag> halves;
    const auto* weights = reinterpret_cast<const hwy::float16_t*>(from);
    first = hn::PromoteTo(kFloats, hn::LoadU(halves, weights));
    second = hn::PromoteTo(kFloats, hn::LoadU(halves, weights + kLanes));
  } else {
    first = Load(reinterpret_cast<const float*>(from));
    second = Load(reinterpret_cast<const float*>(from) + kLanes);
  }
}

template <DType kType, int kRows, int kPanels>
HWY_NOINLINE void RunFixedTile(const Tile& tile) {
  const Rows in = tile.in;
  const int inputs = tile.inputs;
  const size_t panel_bytes = tile.panel_bytes;
  const size_t prefetch_step = tile.prefetch_step;
  constexpr int kVectors = 2 * kPanels;
  Floats sums[kRows * kVectors];
#pragma GCC unroll 16
  for (Floats& sum : sums) sum = Splat(0);

  const std::byte* weights = tile.panel;
  const std::byte* prefetch = tile.prefetch;
#pragma GCC unroll 2
  for (int input = 0; input < inputs; ++input) {
#pragma GCC unroll 8
    for (int panel = 0; panel < kPanels; ++panel) {
      // Inputs kept in registers for the next panel would push sums out, so have them reloaded.
      if constexpr (kRows > 1 && kPanels > 1) std::atomic_signal_fence(std::memory_order_seq_cst);
      __builtin_prefetch(prefetch + panel * panel_bytes);
      Floats first;
      Floats second;
      LoadWeights<kType>(weights + panel * panel_bytes, first, second);
#pragma GCC unroll 8
      for (int row = 0; row < kRows; ++row) {
        const Floats x = Splat(in[row][input]);
        const int at = row * kVectors + 2 * panel;
        sums[at] = hn::MulAdd(x, first, sums[at]);
        sums[at + 1] = hn::MulAdd(x, second, sums[at + 1]);
      }
    }
    weights += kInputBytes<kType>;
    prefetch += prefetch_step;
  }

  const Rows out = tile.out;
  const bool add = tile.add;
#pragma GCC unroll 16
  for (int at = 0; at < kRows * kVectors; ++at) {
    float* to = out[at / kVectors] + at % kVectors * kLanes;
    Store(add ? hn::Add(Load(to), sums[at]) : sums[at], to);
  }
}

// Needs panels <= TilePanels(rows).
template <DType kType, int kRows = kTileRows, int kPanels = TilePanels(kRows)>
HWY_INLINE void RunTile(const Tile& tile, int rows, int panels) {
  if constexpr (kRows > 1) {
    if (rows < kRows) return RunTile<kType, kRows - 1>(tile, rows, panels);
  }
  if constexpr (kPanels > 1) {
    if (panels < kPanels) return RunTile<kType, kRows, kPanels - 1>(tile, rows, panels);
  }
  RunFixedTile<kType, kRows, kPanels>(tile);
}

// Covers `rows` rows, at most kTileRows, and any number of panels.
template <DType kType>
void RunTiles(Tile tile, int rows, int panels) {
  const int most = TilePanels(rows);
  for (int left = panels; left > 0; left -= most) {
    RunTile<kType>(tile, rows, std::min(left, most));
    tile.panel += most * tile.panel_bytes;
    tile.prefetch += most * tile.panel_bytes;
    tile.out = tile.out.From(0, most * kPanelColumns);
  }
}

}  // namespace
}  // namespace ridge::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
