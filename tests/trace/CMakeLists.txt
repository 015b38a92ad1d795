ridge_test(trace LINK ridge_trace)
