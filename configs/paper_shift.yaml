# Error and share recomputed, against the data's distance from the origin. Without a GPU it takes minutes.
version: 1
task: paper
data:
  - {name: gaussian, label: standard normal in 64 features, rows: 1024, features: 64, shift: [0, 0.3, 1, 3, 10, 30, 100, 1000]}
methods:
  - {name: cdist, label: cdist, metric: sqeuclidean}
  - {name: pairwise_squared_distances, label: index list, precision: [fp16, bf16, fp32]}
  - {name: controlled_squared_distances, label: controlled, precision: [fp16, bf16]}
repeats: 1
output: ../results/paper_shift
