# The tables of neighbour graphs in docs/performance.md. Any table, photograph and embeddings will do.
version: 1
task: neighbors
data:
  - {file: $CUPYMIX_TEST_DATA/breast_cancer.npz, label: cancer, grow: jitter, rows: 1048576, y: self, k: 15, dtype: float32, optional: true}
  - {name: blobs, label: 1000 blobs, features: 128, centers: 1000, rows: 1048576, y: self, k: 15}
  - {name: surface, label: surface, features: 64, rows: 1048576, y: self, k: 15}
  - {name: blobs, label: 30 blobs, features: 50, centers: 30, rows: 1048576, y: self, k: 15}
  - {file: $CUPYMIX_TEST_DATA/coffee_rgb.npz, label: patches, patches: 600, rows: 1048576, y: self, k: 15, dtype: float32, optional: true}
  - {name: blobs, label: far blobs, features: 128, spread: 100, rows: 1048576, y: self, k: 15}
  - {file: $CUPYMIX_TEST_DATA/minilm_sentences.npz, label: embeddings, grow: blend, rows: 1048576, y: self, k: 15, dtype: float32, optional: true}
  - {name: gaussian, label: repeats, features: 128, repeated: 0.05, rows: 1048576, y: self, k: 15}
  - {name: gaussian, label: normal, features: 128, rows: 1048576, y: self, k: 15}
methods:
  - {name: knn}
repeats: 3
---
version: 1
task: neighbors
data:
  - {name: gaussian, label: normal, features: [30, 50, 64, 108, 128, 384], rows: 1048576, y: self, k: 15}
methods:
  - {name: knn, label: dense, dense: true}
repeats: 1
---
version: 1
task: neighbors
data:
  - {file: $CUPYMIX_TEST_DATA/minilm_sentences.npz, label: embeddings, grow: blend, rows: 1048576, y: self, k: 15, dtype: float32, optional: true}
methods:
  - {name: radius_neighbors, metric: cosine, radius: 0.01}
repeats: 3
---
version: 1
task: neighbors
data:
  - {name: blobs, label: 30 blobs, features: 50, centers: 30, rows: 1048576, y: self, k: 15}
methods:
  - {name: knn, mainloop: sm80}
  - {name: knn, label: dense on the sm80 loop, mainloop: sm80, dense: true}
baseline: dense on the sm80 loop
repeats: 1
---
version: 1
task: neighbors
data:
  - {name: blobs, label: far blobs, features: 128, spread: 100, rows: 8192, y_rows: 1048576, k: 10}
  - {file: $CUPYMIX_TEST_DATA/diamonds_carat.npz, label: diamonds, grow: jitter, rows: 8192, y_rows: 1048576, k: 10, dtype: float32, optional: true}
  - {file: $CUPYMIX_TEST_DATA/coffee_rgb.npz, label: patches, patches: 600, rows: 8192, y_rows: 1048576, k: 10, dtype: float32, optional: true}
  - {file: $CUPYMIX_TEST_DATA/breast_cancer.npz, label: cancer, grow: jitter, rows: 8192, y_rows: 1048576, k: 10, dtype: float32, optional: true}
  - {name: gaussian, label: repeats, features: 128, repeated: 0.05, rows: 8192, y_rows: 1048576, k: 10}
methods:
  - {name: knn}
repeats: 9
---
version: 1
task: neighbors
data:
  - {name: gaussian, label: normal, features: [6, 30, 108], rows: 8192, y_rows: 1048576, k: 10}
methods:
  - {name: knn}
  - {name: knn, label: dense, dense: true}
baseline: dense
repeats: 9
---
version: 1
task: neighbors
data:
  - {name: gaussian, label: normal, features: 128, rows: 8192, y_rows: 1048576, k: 10}
methods:
  - {name: knn}
  - {name: knn, mask: [0.5, 0.001, 0]}
  - {name: knn, label: dense, dense: true}
baseline: dense
repeats: 9
---
version: 1
task: neighbors
data:
  - {file: $CUPYMIX_TEST_DATA/coffee_rgb.npz, label: patches, patches: 600, rows: 8192, y_rows: 1048576, k: 10, dtype: float32, optional: true}
methods:
  - {name: NearestNeighbors}
  - {name: flashlib.IVFFlat}
baseline: flashlib.IVFFlat
repeats: 9
---
version: 1
task: neighbors
data:
  - {name: blobs, label: 10 million in 30 blobs, features: 50, centers: 30, rows: 10000000, y: self, k: 15}
methods:
  - {name: knn}
repeats: 1
---
version: 1
task: falkon
data:
  - {name: gaussian, label: normal, features: 28, sigma: 5, operation: dmmv, rows: 262144, n_components: 8192}
  - {name: blobs, label: far blobs, features: 28, spread: 100, sigma: 5, operation: dmmv, rows: 262144, n_components: 8192}
  - {file: $CUPYMIX_TEST_DATA/breast_cancer.npz, label: cancer, grow: jitter, dtype: float32, sigma: 100, operation: dmmv, rows: 262144, n_components: 8192, optional: true}
methods:
  - {name: cupymix}
repeats: 9
