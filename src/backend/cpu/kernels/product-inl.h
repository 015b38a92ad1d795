// Products with a model's matrices. Only kernels.cc includes this.

HWY_BEFORE_NAMESPACE();
namespace ridge::cpu::HWY_NAMESPACE {
namespace {

// Far enough ahead to cover the memory's latency at full speed, shared among a tile's panels.
constexpr size_t kPrefetchBytes = 3 * kKiB;

void AddBias(const float* bias, int columns, int rows, Rows out) {
  for (int row = 0; row < rows; ++row) {
    for (int i = 0; i < columns; ++i) out[row][i] += bias[i];
  }
}

void ApplyGates(Rows sums, int panels, int rows, Rows out) {
  for (int row = 0; row < rows; ++row) {
    for (int panel = 0; panel < panels; ++panel) {
      const float* gate = sums[row] + panel * kPanelColumns;
      Store(hn::Mul(Silu(Load(gate)), Load(gate + kLanes)), out[row] + panel * kLanes);
    }
  }
}

template <DType kType>
void MultiplyAs(const Product& product) {
  const Matrix& matrix = product.matrix;
  const bool gated = product.output == Output::kGate;
  HWY_ALIGN float ungated[kTileRows * kPanelColumns];
  const int end_panel = product.first_panel + product.panels;
  const int passes = CeilDiv(product.rows, kTileRows);
  for (int pass = 0; pass < passes; ++pass) {
    const int row = product.rows * pass / passes;
    const int rows = product.rows * (pass + 1) / passes - row;
    // A lone pass is bound by memory, and prefetches its own panels. Several find theirs in cache,
    // and between them prefetch the panels that follow, which this thread is likely to get next.
    const size_t lead = passes == 1
                            ? kPrefetchBytes / TilePanels(rows)
                            : matrix.panel_bytes * (product.panels * passes + pass) / passes;
    for (int panel = product.first_panel; panel < end_panel; panel += TilePanels(rows)) {
      const int panels = std::min(TilePanels(rows), end_panel - panel);
      const int columns = panels * kPanelColumns;
      const std::byte* weights = matrix.data + panel * matrix.panel_bytes;
      const Rows sums = gated ? Rows{ungated, static_cast<size_t>(columns)}
                              : product.out.From(row, panel * kPanelColumns);
      RunTile<kType>({.in = product.in.From(row),
                      .inputs = matrix.inputs,
                      .panel = weights,
                      .panel_bytes = matrix.panel_bytes,
                      .out = sums,
                      .add = product.output == Output::kAdd,
                      .prefetch = weights + lead,
                      .prefetch_step = CeilDiv<size_t>(kInputBytes<kType>, passes)},
                     rows, panels);
      if (matrix.bias) AddBias(matrix.bias + panel * kPanelColumns, columns, rows, sums);
      if (gated) ApplyGates(sums, panels, rows, product.out.From(row, panel * kLanes));
    }
  }
}

void Multiply(const Product& product) {
  switch (product.matrix.type) {
    case DType::kBf16:
      return MultiplyAs<DType::kBf16>(product);
    case DType::kF16:
      return MultiplyAs<DType::kF16>(product);
    case DType::kF32:
      return MultiplyAs<DType::kF32>(product);
    case DType::kE4M3:
      break;  // No packed matrix has this type.
  }
}

}  // namespace
}  // namespace ridge::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
