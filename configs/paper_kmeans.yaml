# k-means on the paper's distances, beside exact k-means from the same centres, against the safety factor rho.
# Without a GPU it takes minutes.
version: 1
task: paper_kmeans
data:
  - {name: blobs, label: 20 blobs in 10 features, rows: 4096, features: 10, centers: 20, k: 20, standardize: [false, true]}
  - {name: photo, label: pixels, rows: 8192, dtype: float32, k: 16, standardize: [false, true]}
methods:
  - {name: KMeans, label: exact}
  - {name: paper.KMeans, label: corrected, precision: [fp16, bf16], rho: [1.1, 2, 5, 20]}
  - {name: paper.KMeans, label: uncorrected, precision: [fp16, bf16], correction: null}
baseline: exact
repeats: 1
output: ../results/paper_kmeans
