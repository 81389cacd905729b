# DBSCAN and silhouettes. The task asks for a k, which only the silhouette's labels use.
version: 1
task: kmeans
data:
  - {file: $CUPYMIX_TEST_DATA/autzen_lidar.npz, label: lidar, grow: tile, rows: 1048576, dtype: float32, k: 1, optional: true}
methods:
  - {name: DBSCAN, eps: [5, 1.0e+9], min_samples: 10}
  - {name: jztree.fof, eps: 5}
baseline: jztree.fof
repeats: 5
---
version: 1
task: kmeans
data:
  - {name: blobs, label: 30 blobs, rows: 1048576, features: 50, centers: 30, k: 1}
methods:
  - {name: DBSCAN, eps: 8, min_samples: 10}
  - {name: flashlib.DBSCAN, eps: 8, min_samples: 10}
baseline: flashlib.DBSCAN
repeats: 1
---
version: 1
task: kmeans
data:
  - {name: blobs, label: 100 blobs, rows: 131072, features: 128, centers: 100, k: 100}
methods:
  - {name: silhouette}
  - {name: torch.silhouette}
baseline: torch.silhouette
repeats: 5
---
version: 1
task: kmeans
device: cpu
data:
  - {file: $CUPYMIX_TEST_DATA/autzen_lidar.npz, label: 100000 lidar points, rows: 100000, k: 1, optional: true}
methods:
  - {name: DBSCAN, eps: 5, min_samples: 10}
  - {name: sklearn.DBSCAN, eps: 5, min_samples: 10}
baseline: sklearn.DBSCAN
repeats: 3
