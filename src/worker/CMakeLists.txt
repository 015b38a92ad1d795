ridge_library(worker PUBLIC ridge_config
              PRIVATE ridge_cpu ridge_transfer ridge_wire ${CMAKE_DL_LIBS})
