ridge_library(scheduler PUBLIC ridge_kv ridge_roofline)
