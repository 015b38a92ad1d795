ridge_library(protocol PUBLIC ridge_base)
