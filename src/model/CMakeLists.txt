find_package(CURL 7.87 REQUIRED)
ridge_library(model PUBLIC ridge_base PRIVATE nlohmann_json::nlohmann_json CURL::libcurl)
