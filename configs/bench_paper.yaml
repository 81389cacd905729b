# The paper's methods in docs/performance.md, and the README's plot. It needs a GPU and PyTorch.
version: 1
task: paper
device: cuda
data:
  - {name: gaussian, label: "16384 x 16384 x 128, standard normal", rows: 16384, features: 128}
  - {name: gaussian, label: "the same, shifted by 1000", rows: 16384, features: 128, shift: 1000}
methods:
  - {name: cdist}
  - {name: pairwise_squared_distances}
  - {name: pairwise_squared_distances, precision: bf16}
  - {name: controlled_squared_distances}
  - {name: direct_squared_distances}
  - {name: torch.cdist}
  - {name: torch.cdist, label: torch.cdist in float64, dtype: float64}
baseline: torch.cdist in float64
repeats: 15
output: ../results/bench_paper
