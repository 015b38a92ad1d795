ridge_library(engine PUBLIC ridge_kv ridge_roofline)
