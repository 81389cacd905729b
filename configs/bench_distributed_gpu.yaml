# What Dask costs one GPU worker. It needs dask-cuda, and about 20 GB on the card.
version: 1
task: neighbors
device: cuda
data:
  - {name: gaussian, rows: 8192, y_rows: 8388608, features: 128, k: 10}
methods:
  - {name: knn}
  - {name: distributed.knn, chunks: 4, gather: [false, true]}
baseline: knn
repeats: 9
---
version: 1
task: kmeans
device: cuda
data:
  - {name: gaussian, rows: 8388608, features: 128, k: 8192}
methods:
  - {name: KMeans}
  - {name: distributed.KMeans, chunks: 4}
baseline: KMeans
