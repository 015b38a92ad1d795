// The spellings of single values. Letter case never matters. Each parser throws an Error that
// quotes the text and gives the valid forms.
#pragma once

#include <cstddef>
#include <filesystem>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "base/units.h"

namespace ridge {

// The word that `typed` is most likely a slip for, if any is close.
std::optional<std::string_view> Nearest(std::string_view typed,
                                        std::span<const std::string_view> words);

// The index of `text` in `names`.
size_t ParseChoice(std::string_view text, std::span<const std::string_view> names);

bool ParseFlag(std::string_view text);
int ParseCount(std::string_view text, int max);  // From 1 to `max`.
Seconds ParseDuration(std::string_view text);
size_t ParseSize(std::string_view text);
double ParseByteRate(std::string_view text);  // Bytes a second.
double ParseAmount(std::string_view text);    // A plain number above zero.
std::string ParseFolder(const std::string& text, const std::filesystem::path& base);

}  // namespace ridge
