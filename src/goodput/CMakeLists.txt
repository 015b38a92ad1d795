ridge_library(goodput PUBLIC ridge_trace ridge_roofline)
