ridge_library(kv PUBLIC ridge_protocol ridge_model)
