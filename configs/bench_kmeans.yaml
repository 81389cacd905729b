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
  - {name: blobs, label: 1024 blobs, rows: 1048576, features: 128, centers: 1024, k: 1024}
  - {name: blobs, label: 8192 blobs, rows: 1048576, features: 128, centers: 8192, k: 8192}
methods:
  - {name: KMeans, init: [random, "k-means++"], max_iter: [1, 300]}
repeats: 1
---
# Real and clustered rows, and normal rows of the same shapes.
version: 1
task: kmeans
data:
  - {name: blobs, label: far blobs, features: 128, spread: 100, rows: 1048576, k: 1024}
  - {file: $CUPYMIX_TEST_DATA/diamonds_carat.npz, label: diamonds, grow: jitter, rows: 1048576, k: 1024, dtype: float32, optional: true}
  - {file: $CUPYMIX_TEST_DATA/coffee_rgb.npz, label: patches, patches: 600, rows: 1048576, k: 1024, dtype: float32, optional: true}
  - {file: $CUPYMIX_TEST_DATA/breast_cancer.npz, label: cancer, grow: jitter, rows: 1048576, k: 1024, dtype: float32, optional: true}
  - {name: gaussian, label: repeats, features: 128, repeated: 0.05, rows: 1048576, k: 1024}
  - {name: gaussian, label: normal, features: [6, 30, 108, 128], rows: 1048576, k: 1024}
methods:
  - {name: KMeans}
repeats: 5
---
version: 1
task: kmeans_stacks
data:
  - {name: clouds, label: 96 of 65536 x 8, clouds: 96, rows: 65536, features: 8, k: 256}
  - {name: clouds, label: 32 of 16384 x 128, clouds: 32, rows: 16384, features: 128, k: 128}
methods:
  - {name: kmeans}
  - {name: flashlib.kmeans}
baseline: flashlib.kmeans
repeats: 9
---
version: 1
task: kmeans
device: cpu
data:
  - {file: $CUPYMIX_TEST_DATA/autzen_lidar.npz, label: 100000 lidar points, rows: 100000, k: [8, 64, 1024], optional: true}
methods:
  - {name: KMeans}
  - {name: sklearn.KMeans}
baseline: sklearn.KMeans
repeats: 7
---
version: 1
task: kmeans
device: cpu
data:
  - {file: $CUPYMIX_TEST_DATA/autzen_lidar.npz, label: lidar with the defaults, rows: 100000, k: [8, 64, 1024], optional: true}
methods:
  - {name: KMeans, init: k-means++, max_iter: 300, tol: 1.0e-4}
  - {name: sklearn.KMeans, init: k-means++, max_iter: 300, tol: 1.0e-4}
baseline: sklearn.KMeans
repeats: 3
