# The k-means tables in docs/performance.md. It needs PyTorch and FlashLib. Points are float32 and standard normal.
version: 1
task: kmeans
data:
  - {name: gaussian, label: 2^20 x 128, rows: 1048576, features: 128, k: [1024, 8192]}
  - {name: gaussian, label: 2^18 x 768 k=4096, rows: 262144, features: 768, k: 4096}
methods:
  - {name: KMeans}
  - {name: flashlib.kmeans}
baseline: flashlib.kmeans
repeats: 9
---
# Seedings, on points that have clusters to find. One step shows the seeding's own time.
version: 1
task: kmeans
data:
  - {name: blobs, label: 8192 blobs, rows: 1048576, features: 128, centers: 8192, k: 8192}
methods:
  - {name: KMeans, init: [random, "k-means||"], max_iter: [1, 300]}
repeats: 1
