ridge_library(planner
  PUBLIC ridge_goodput ridge_config ridge_engine
  PRIVATE ridge_scheduler nlohmann_json::nlohmann_json)
