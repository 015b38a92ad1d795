find_package(absl REQUIRED)
ridge_library(kv PUBLIC ridge_protocol ridge_model absl::flat_hash_map)
