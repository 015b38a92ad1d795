#include "model/hub_cache.h"

#include <spdlog/spdlog.h>
#include <sys/file.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <fstream>
#include <vector>

#include "base/error.h"
#include "base/progress.h"
#include "base/quote.h"
#include "base/sha256.h"

namespace ridge {
namespace {

namespace fs = std::filesystem;

using File = std::unique_ptr<FILE, int (*)(FILE*)>;

[[noreturn]] void ThrowErrno(const fs::path& path) {
  throw fs::filesystem_error("", path, std::error_code(errno, std::generic_category()));
}

File OpenToAppend(const fs::path& path) {
  fs::create_directories(path.parent_path());
  File file(std::fopen(path.c_str(), "a+be"), std::fclose);
  if (!file) ThrowErrno(path);
  return file;
}

// Held until the file closes. Where the filesystem has no locks, the checksum is the only guard.
File Lock(const fs::path& path, const std::string& name) {
  File file = OpenToAppend(path);
  if (flock(fileno(file.get()), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) {
    spdlog::info("waiting for another process to download {}", Printable(name));
    while (flock(fileno(file.get()), LOCK_EX) != 0 && errno == EINTR) {
    }
  }
  return file;
}

bool HasChecksum(const RemoteFile& file) { return IsHex(file.etag, 64); }

// Appends what `partial` lacks of `file`, and returns the SHA-256 of the whole.
std::string Complete(const fs::path& partial, const RemoteFile& file, HubClient& client) {
  const File out = OpenToAppend(partial);
  Sha256 hash;
  size_t done = 0;
  std::vector<std::byte> piece(kMiB);
  while (const size_t count = std::fread(piece.data(), 1, piece.size(), out.get())) {
    hash.Add(std::span(piece).first(count));
    done += count;
  }
  if (const size_t free = fs::space(partial).available; done + free < file.size) {
    throw Error(ErrorCode::kResourceExhausted,
                "{} needs {}, but {} has {} free; make room, or set HF_HOME to a larger disk",
                Printable(file.name), FormatBytes(file.size - done), partial.parent_path().string(),
                FormatBytes(free));
  }

  std::optional<ProgressBar> progress;
  if (file.size >= kMiB) progress.emplace(Printable(file.name), done, file.size);
  client.Download(file, done, [&](std::string_view bytes) {
    if (std::fwrite(bytes.data(), 1, bytes.size(), out.get()) != bytes.size()) ThrowErrno(partial);
    hash.Add(std::as_bytes(std::span(bytes)));
    done += bytes.size();
    if (progress) progress->Update(done);
  });
  // A blob is trusted by its name, so its bytes must reach the disk before the name does.
  if (std::fflush(out.get()) != 0 || fdatasync(fileno(out.get())) != 0) ThrowErrno(partial);
  return hash.FinishHex();
}

void DownloadBlob(const fs::path& blob, const RemoteFile& file, HubClient& client) {
  const fs::path partial = blob.string() + ".incomplete";
  // What an earlier run left is used only if a checksum can vouch for it.
  if (HasChecksum(file) && fs::exists(partial) && Complete(partial, file, client) == file.etag) {
    fs::rename(partial, blob);
    return;
  }
  fs::remove(partial);
  if (const std::string found = Complete(partial, file, client);
      HasChecksum(file) && found != file.etag) {
    fs::remove(partial);
    throw Error(ErrorCode::kDataLoss,
                "{} arrived damaged: its SHA-256 is {}, but should be {}; run again, and check any "
                "proxy or mirror",
                Printable(file.name), found, file.etag);
  }
  fs::rename(partial, blob);
}

}  // namespace

HubCache::HubCache(const fs::path& root, const std::string& repository) {
  const std::string name =
      "models--" + std::string(repository).replace(repository.find('/'), 1, "--");
  folder_ = root / name;
  locks_ = root / ".locks" / name;
}

fs::path HubCache::Snapshot(const std::string& commit) const {
  return folder_ / "snapshots" / commit;
}

bool HubCache::Has(const std::string& commit, const std::string& name) const {
  return fs::exists(Snapshot(commit) / name);
}

bool HubCache::IsKnownAbsent(const std::string& commit, const std::string& name) const {
  return fs::exists(folder_ / ".no_exist" / commit / name);
}

std::optional<std::string> HubCache::Resolve(const std::string& revision) const {
  std::string commit = revision;
  if (!IsCommit(commit)) std::ifstream(folder_ / "refs" / revision) >> commit;
  return IsCommit(commit) ? std::optional(commit) : std::nullopt;
}

void HubCache::RememberAbsent(const std::string& commit, const std::string& name) const {
  const fs::path marker = folder_ / ".no_exist" / commit / name;
  std::error_code ignored;
  fs::create_directories(marker.parent_path(), ignored);
  std::ofstream(marker).close();
}

void HubCache::RememberRevision(const std::string& revision, const std::string& commit) const {
  if (Resolve(revision) == commit) return;
  const fs::path ref = folder_ / "refs" / revision;
  const fs::path draft = folder_ / fmt::format("ref.{}.incomplete", gettid());
  std::error_code ignored;
  fs::create_directories(ref.parent_path(), ignored);
  if (std::ofstream(draft) << commit << std::flush) fs::rename(draft, ref, ignored);
  fs::remove(draft, ignored);
}

void HubCache::Add(const RemoteFile& file, HubClient& client) const {
  if (Has(file.commit, file.name)) return;
  const File lock = Lock(locks_ / (file.etag + ".lock"), file.name);
  if (Has(file.commit, file.name)) return;

  const fs::path blob = folder_ / "blobs" / file.etag;
  if (!fs::exists(blob) || fs::file_size(blob) != file.size) DownloadBlob(blob, file, client);
  const fs::path link = Snapshot(file.commit) / file.name;
  if (Has(file.commit, file.name)) return;  // The link had outlived its blob.
  fs::create_directories(link.parent_path());
  fs::remove(link);
  std::error_code no_links;  // As on SMB shares, where the snapshot holds the file itself.
  fs::create_symlink(blob.lexically_relative(link.parent_path()), link, no_links);
  if (no_links) fs::rename(blob, link);
}

}  // namespace ridge
