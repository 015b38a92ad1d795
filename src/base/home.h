#pragma once

#include <filesystem>
#include <string>

namespace ridge {

// Replaces a leading ~ or ~USER as a shell does. Throws an Error if there is no such home folder.
std::filesystem::path ExpandHome(const std::string& path);

}  // namespace ridge
