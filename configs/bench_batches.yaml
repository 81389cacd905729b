# The table of batches in docs/performance.md. It needs PyTorch.
version: 1
task: batches
data:
  - {name: clouds, label: 32 x 1024, clouds: 32, rows: 1024, features: [3, 64], k: 20}
  - {name: clouds, label: 16 x 8192, clouds: 16, rows: 8192, features: 3, k: 20}
  - {name: clouds, label: 1 x 1024, clouds: 1, rows: 1024, features: 3, k: 20}
methods:
  - {name: knn}
  - {name: torch.topk}
baseline: torch.topk
repeats: 51
---
version: 1
task: batches
data:
  - {name: clouds, label: 256 ragged, clouds: 256, fewest_rows: 100, rows: 4000, features: [3, 64], k: 20}
methods:
  - {name: knn}
  - {name: even_stack}
baseline: even_stack
repeats: 21
