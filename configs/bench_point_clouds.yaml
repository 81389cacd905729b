# The point clouds' tables in docs/performance.md. The peers are jztree, cupy-knn and torch-quickfps.
# Any lidar survey and unscaled tables will do.
version: 1
task: neighbors
data:
  - {file: $CUPYMIX_TEST_DATA/autzen_lidar.npz, label: lidar, grow: tile, rows: 1048576, dtype: float32, k: 16, optional: true}
  - {name: uniform, label: uniform, rows: [1048576, 10000000], features: 3, k: 16}
methods:
  - {name: knn}
  - {name: jztree}
baseline: jztree
repeats: 9
---
version: 1
task: neighbors
data:
  - {file: $CUPYMIX_TEST_DATA/autzen_lidar.npz, label: lidar with a stray, grow: tile, rows: 1048576, dtype: float32, stray: 1e12, k: 16, optional: true}
  - {file: $CUPYMIX_TEST_DATA/autzen_lidar.npz, label: lidar with repeats, grow: tile, rows: 1048576, dtype: float32, repeated: 0.05, k: 16, optional: true}
  - {file: $CUPYMIX_TEST_DATA/autzen_lidar.npz, label: lidar in float64, grow: tile, rows: 1048576, dtype: float64, k: 16, optional: true}
  - {file: $CUPYMIX_TEST_DATA/diamonds_carat.npz, label: diamonds, grow: jitter, rows: 1048576, dtype: float32, k: 16, optional: true}
  - {file: $CUPYMIX_TEST_DATA/shuttle.npz, label: shuttle, grow: jitter, rows: 1048576, dtype: float32, k: 16, optional: true}
methods:
  - {name: knn}
repeats: 9
---
version: 1
task: neighbors
data:
  - {name: gaussian, label: normal in itself, rows: 1048576, y: self, features: [6, 9, 16], k: 16}
  - {name: gaussian, label: 8192 in normal, rows: 8192, y_rows: 1048576, features: [6, 9, 16], k: 16}
  - {file: $CUPYMIX_TEST_DATA/autzen_lidar.npz, label: 8192 in lidar, grow: tile, rows: 8192, y_rows: 1048576, dtype: float32, k: 16, optional: true}
  - {file: $CUPYMIX_TEST_DATA/diamonds_carat.npz, label: 8192 in diamonds, grow: jitter, rows: 8192, y_rows: 1048576, dtype: float32, k: 16, optional: true}
  - {file: $CUPYMIX_TEST_DATA/shuttle.npz, label: 8192 in shuttle, grow: jitter, rows: 8192, y_rows: 1048576, dtype: float32, k: 16, optional: true}
methods:
  - {name: knn}
  - {name: knn, label: no tree, dense: true}
baseline: no tree
repeats: 3
---
version: 1
task: neighbors
data:
  - {file: $CUPYMIX_TEST_DATA/autzen_lidar.npz, label: lidar within 5, grow: tile, rows: 1048576, dtype: float32, k: 1, optional: true}
methods:
  - {name: radius_neighbors, label: tree, radius: 5}
  - {name: radius_neighbors, label: no tree, radius: 5, dense: true}
baseline: no tree
repeats: 3
---
version: 1
task: neighbors
data:
  - {file: $CUPYMIX_TEST_DATA/autzen_lidar.npz, label: 65536 in fitted lidar, grow: tile, rows: 65536, y_rows: 1048576, dtype: float32, k: 1, optional: true}
methods:
  - {name: NearestNeighbors}
  - {name: cupy_knn}
baseline: cupy_knn
repeats: 21
---
version: 1
task: neighbors
data:
  - {name: uniform, label: uniform, rows: 100000000, features: 3, k: 16}
methods:
  - {name: knn}
repeats: 3
---
version: 1
task: farthest
data:
  - {name: clouds, label: 512 of 32 x 1024, clouds: 32, rows: 1024, features: 3, k: 512}
  - {name: clouds, label: 4096 of 16 x 16384, clouds: 16, rows: 16384, features: 3, k: 4096}
methods:
  - {name: farthest_points}
  - {name: torch_quickfps, function: [sample_idx, sample_idx_baseline]}
repeats: 9
---
version: 1
task: farthest
data:
  - {name: clouds, label: 16384 of 131072, clouds: 1, rows: 131072, features: 3, k: 16384}
methods:
  - {name: farthest_points}
  - {name: torch_quickfps, function: [sample_idx, sample_idx_baseline]}
repeats: 1
---
version: 1
task: neighbors
device: cpu
data:
  - {file: $CUPYMIX_TEST_DATA/autzen_lidar.npz, label: lidar with no GPU, grow: tile, rows: 200000, dtype: float32, k: 16, optional: true}
methods:
  - {name: knn}
  - {name: scipy.cKDTree}
baseline: scipy.cKDTree
repeats: 3
