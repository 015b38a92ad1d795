ridge_test(kv LINK ridge_kv)
