ridge_library(model PUBLIC ridge_base PRIVATE nlohmann_json::nlohmann_json)
