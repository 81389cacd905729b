# Error and share recomputed, against the number of features. Without a GPU it takes minutes.
version: 1
task: paper
data:
  - {name: gaussian, label: standard normal, rows: 1024, features: [2, 8, 32, 128, 256, 1024]}
methods:
  - {name: cdist, label: cdist, metric: sqeuclidean}
  - {name: pairwise_squared_distances, label: index list, precision: [fp16, bf16, fp32]}
  - {name: controlled_squared_distances, label: controlled, precision: [fp16, bf16]}
repeats: 1
output: ../results/paper_features
