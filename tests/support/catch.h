// Catch2 under one spelling: Debian 12 ships version 2 and Ubuntu 24.04 version 3.
#pragma once

#include <string>

#if __has_include(<catch2/catch.hpp>)
#include <catch2/catch.hpp>
inline auto HasText(const std::string& text) { return Catch::Matchers::Contains(text); }
#else
#include <catch2/catch_approx.hpp>
#include <catch2/catch_session.hpp>
#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/generators/catch_generators_range.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
using Catch::Approx;
inline auto HasText(const std::string& text) { return Catch::Matchers::ContainsSubstring(text); }
#endif
