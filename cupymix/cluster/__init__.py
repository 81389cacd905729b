"""k-means with exact labels, exact DBSCAN, and silhouettes."""

from cupymix.cluster._dbscan import DBSCAN
from cupymix.cluster._kmeans import KMeans
from cupymix.cluster._silhouette import silhouette_samples, silhouette_score
from cupymix.cluster._stacks import kmeans

__all__ = ["DBSCAN", "KMeans", "kmeans", "silhouette_samples", "silhouette_score"]
