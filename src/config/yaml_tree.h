// A YAML file as a tree that remembers lines. Private to this library.
#pragma once

#include <deque>
#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

#include "base/error.h"

namespace ridge {

struct YamlNode {
  enum class Kind { kNull, kScalar, kList, kMap };

  Kind kind = Kind::kNull;
  int line = 1;
  std::string text;
  // A map's keys and values alternate, duplicates included. An alias shares its anchor's node, so
  // the tree is no larger than the file. There are no cycles.
  std::vector<const YamlNode*> children;
};

class YamlTree {
 public:
  // Throws an Error with the line unless the file is one well-formed document of modest size.
  explicit YamlTree(const std::filesystem::path& file);
  YamlTree(std::filesystem::path name, const std::string& text);
  YamlTree(const YamlTree&) = delete;
  YamlTree& operator=(const YamlTree&) = delete;

  const YamlNode& root() const { return nodes_.front(); }

  // "FILE:LINE: KEY: TEXT"
  std::string Message(int line, std::string_view key, std::string_view text) const;
  Error Fault(int line, std::string_view key, std::string_view text) const;

 private:
  class Builder;

  void RefuseOddSpaces(std::string_view text) const;

  std::filesystem::path file_;
  std::deque<YamlNode> nodes_;
};

}  // namespace ridge
