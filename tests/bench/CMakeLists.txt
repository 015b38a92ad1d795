ridge_test(bench LINK ridge_bench)
