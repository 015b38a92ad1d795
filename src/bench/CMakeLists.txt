ridge_library(bench PUBLIC ridge_trace ridge_engine PRIVATE ridge_wire nlohmann_json::nlohmann_json)
