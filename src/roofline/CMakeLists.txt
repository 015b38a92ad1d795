ridge_library(roofline PUBLIC ridge_protocol ridge_model)
