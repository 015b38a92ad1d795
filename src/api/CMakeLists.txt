find_library(GRPC_REFLECTION grpc++_reflection REQUIRED)
ridge_library(api PUBLIC ridge_cluster ridge_text PRIVATE ${GRPC_REFLECTION})
