# Octrees against ocnn 2.3, which needs PyTorch and tunes its kernels for some minutes at first use.
# Convolutions are 333 on non-empty leaves.
version: 1
task: octree
data:
  - {name: sphere, label: sphere, rows: 2000000, depth: 8, dtype: float16, operation: forward, channels: [32, 64, 128]}
  - {name: sphere, label: sphere backward, rows: 2000000, depth: 8, dtype: float16, operation: backward, channels: [64, 128]}
  - {name: sphere, label: few voxels, rows: 2000000, depth: 5, dtype: float16, operation: forward, channels: 256}
  - {file: $CUPYMIX_TEST_DATA/autzen_lidar.npz, label: lidar, depth: 10, dtype: float16, operation: forward, channels: 64, optional: true}
methods:
  - {name: cupymix, label: untuned}
  - {name: cupymix, label: tuned, tuned: true}
  - {name: ocnn}
baseline: ocnn
repeats: 9
---
version: 1
task: octree
data:
  - {name: sphere, label: sphere, rows: 2000000, depth: 8, operation: [build, train]}
methods:
  - {name: cupymix}
  - {name: ocnn}
baseline: ocnn
repeats: 15
---
# Time and memory against the number of voxels.
version: 1
task: octree
data:
  - {name: sphere, label: scale, rows: [200000, 2000000], depth: 12, dtype: float16, operation: [build, forward], channels: 64}
methods:
  - {name: cupymix}
