ridge_test(cluster LINK ridge_cluster)
