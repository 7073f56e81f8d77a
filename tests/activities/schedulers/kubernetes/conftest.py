from tests.cluster_fixtures import cluster as cluster
