find_package(absl REQUIRED)
# 10.40 added the Unicode property White_Space.
pkg_check_modules(PCRE2 REQUIRED IMPORTED_TARGET libpcre2-8>=10.40)
pkg_check_modules(UTF8PROC REQUIRED IMPORTED_TARGET libutf8proc)

ridge_library(text
  PUBLIC ridge_base
  PRIVATE absl::flat_hash_map absl::flat_hash_set absl::function_ref nlohmann_json::nlohmann_json
          PkgConfig::PCRE2 PkgConfig::UTF8PROC)
