// Finds a model's files, on disk or on the Hugging Face hub. docs/configuration.md lists the
// environment variables that apply. Any thread or process may call these at any time.
#pragma once

#include <filesystem>
#include <optional>
#include <string>

namespace ridge {

struct ModelLocation {
  std::filesystem::path folder;
  std::string revision;  // The commit; empty for a plain folder.
};

// A folder is used as it is, whatever `revision` says. For a hub name, this blocks while the files
// that the Hugging Face cache lacks are downloaded, showing progress on standard error.
ModelLocation LocateModel(const std::string& name_or_folder,
                          const std::optional<std::string>& revision);

// The config.json of a hub name or a folder, or else `model` itself. Nothing else is downloaded,
// and a cached copy is used without asking the hub.
std::filesystem::path LocateConfig(const std::string& model,
                                   const std::optional<std::string>& revision);

// True for OWNER/NAME, unless there is a folder OWNER in `base`.
bool IsHubName(const std::string& name_or_folder, const std::filesystem::path& base);

// Throws an Error unless `revision` could be a branch, a tag or a commit.
void CheckRevision(const std::string& revision);

}  // namespace ridge
