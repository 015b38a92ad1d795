ridge_library(base PUBLIC spdlog::spdlog Threads::Threads PRIVATE OpenSSL::Crypto)
