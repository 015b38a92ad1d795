// One repository's part of the Hugging Face cache, laid out and locked as huggingface_hub does, so
// that each program reuses the other's files. Private to this library.
//
//   models--OWNER--NAME/blobs/ETAG                 a file's bytes, there only when whole
//                       snapshots/COMMIT/FILE      a link to a blob
//                       .no_exist/COMMIT/FILE      says that the commit has no such file
//                       refs/BRANCH                holds a commit
//   .locks/models--OWNER--NAME/ETAG.lock           held while a blob is written
#pragma once

#include <filesystem>
#include <optional>
#include <string>

#include "model/hub_client.h"

namespace ridge {

class HubCache {
 public:
  HubCache(const std::filesystem::path& root, const std::string& repository);

  std::filesystem::path Snapshot(const std::string& commit) const;
  bool Has(const std::string& commit, const std::string& name) const;
  bool IsKnownAbsent(const std::string& commit, const std::string& name) const;

  // The commit that `revision` is, or was when it was last downloaded.
  std::optional<std::string> Resolve(const std::string& revision) const;

  // These only save later requests, so on a read-only cache they do nothing.
  void RememberAbsent(const std::string& commit, const std::string& name) const;
  void RememberRevision(const std::string& revision, const std::string& commit) const;

  // Puts `file` in its snapshot, downloading as much of it as is missing.
  void Add(const RemoteFile& file, HubClient& client) const;

 private:
  std::filesystem::path folder_;
  std::filesystem::path locks_;
};

}  // namespace ridge
