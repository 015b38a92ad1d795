ridge_library(trace PUBLIC ridge_base PRIVATE nlohmann_json::nlohmann_json)
