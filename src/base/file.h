#pragma once

#include <cstddef>
#include <filesystem>
#include <string>

namespace ridge {

// The whole of a file. Throws an Error that names it if it is unreadable or over `max_bytes`.
std::string ReadFile(const std::filesystem::path& path, size_t max_bytes);

}  // namespace ridge
