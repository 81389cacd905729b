# Error and share recomputed, against the safety factor rho. Without a GPU it takes minutes.
version: 1
task: paper
data:
  - {name: blobs, label: 10 blobs in 32 features, rows: 1024, features: 32}
  - {name: breast_cancer, label: breast cancer, dtype: float32}
methods:
  - {name: cdist, label: cdist, metric: sqeuclidean}
  - {name: pairwise_squared_distances, label: index list, precision: [fp16, bf16, fp32], rho: [1.1, 2, 5, 20, 100, 1000]}
  - {name: controlled_squared_distances, label: controlled, precision: [fp16, bf16], rho: [1.1, 2, 5, 20, 100, 1000]}
repeats: 1
output: ../results/paper_rho
