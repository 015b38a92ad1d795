ridge_test(config LINK ridge_config)
target_compile_definitions(config_test PRIVATE RIDGE_CONFIGS="${PROJECT_SOURCE_DIR}/configs")
