#include "model/hub.h"

#include <spdlog/spdlog.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdlib>

#include "base/ascii.h"
#include "base/error.h"
#include "base/file.h"
#include "base/home.h"
#include "base/quote.h"
#include "base/units.h"
#include "model/hub_cache.h"
#include "model/safetensors.h"
#include "model/shape.h"

namespace ridge {
namespace {

namespace fs = std::filesystem;

constexpr const char* kConfigFile = "config.json";
constexpr const char* kTokenizerFile = "tokenizer.json";
constexpr std::array kOptionalFiles = {"generation_config.json", "tokenizer_config.json",
                                       "special_tokens_map.json", "chat_template.jinja",
                                       "chat_template.json"};

// The first of these environment variables that is not empty.
std::optional<std::string> Variable(std::initializer_list<const char*> names) {
  for (const char* name : names) {
    if (const char* value = std::getenv(name); value && *value != 0) return value;
  }
  return std::nullopt;
}

fs::path HubHome() {
  if (const auto home = Variable({"HF_HOME"})) return ExpandHome(*home);
  if (const auto caches = Variable({"XDG_CACHE_HOME"})) return ExpandHome(*caches) / "huggingface";
  return ExpandHome("~/.cache/huggingface");
}

fs::path CacheRoot() {
  const auto root = Variable({"HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE"});
  return fs::absolute(root ? ExpandHome(*root) : HubHome() / "hub");
}

bool IsOffline() {
  const std::string value =
      Lowered(Variable({"HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE"}).value_or(""));
  return value == "1" || value == "true" || value == "yes" || value == "on";
}

std::optional<std::string> Token() {
  std::string source = "HF_TOKEN";
  std::optional<std::string> text = Variable({"HF_TOKEN", "HUGGING_FACE_HUB_TOKEN"});
  if (!text) {
    const auto file = Variable({"HF_TOKEN_PATH"});
    source = file ? ExpandHome(*file) : HubHome() / "token";
    // In a cache that several users share, the file may be someone else's.
    if (access(source.c_str(), R_OK) != 0) return std::nullopt;
    text = ReadFile(source, 64 * kKiB);
  }
  const std::string token(Trimmed(*text));
  if (token.empty()) return std::nullopt;
  if (!IsWord(token, "-._~+/=")) {
    throw Error(
        ErrorCode::kInvalidArgument,
        "{} holds characters that no token has; copy the token again, without quotes or spaces",
        source);
  }
  return token;
}

HubClient::Options ClientOptions(const std::string& repository, bool has_fallback) {
  HubClient::Options options = {
      .endpoint =
          std::string(Trimmed(Variable({"HF_ENDPOINT"}).value_or("https://huggingface.co"), " /")),
      .repository = repository,
      .token = Token(),
      .ca_file = Variable({"SSL_CERT_FILE", "CURL_CA_BUNDLE"}),
      .has_fallback = has_fallback};
  if (!options.endpoint.starts_with("https://") && !options.endpoint.starts_with("http://")) {
    throw Error(ErrorCode::kInvalidArgument, "HF_ENDPOINT must start with https:// or http://");
  }
  const std::optional<int> stall =
      ToNumber<int>(Variable({"HF_HUB_DOWNLOAD_TIMEOUT"}).value_or(""));
  if (stall > 0) options.stall_seconds = *stall;
  return options;
}

// A file without which the cached snapshot cannot be served, if it lacks one.
std::optional<std::string> FirstMissing(const HubCache& cache, const std::string& commit) {
  std::vector<std::string> needed = {kWeightsFile};
  if (!cache.Has(commit, kWeightsFile) && cache.Has(commit, kWeightsIndexFile)) {
    needed = ReadShardNames(cache.Snapshot(commit) / kWeightsIndexFile);
  }
  needed.insert(needed.begin(), {kConfigFile, kTokenizerFile});
  for (const std::string& name : needed) {
    if (!cache.Has(commit, name)) return name;
  }
  return std::nullopt;
}

// Returns the commit that `revision` names.
std::string DownloadConfig(const std::string& repository, const std::string& revision,
                           const HubCache& cache, HubClient& client) {
  std::string commit = revision;
  if (!IsCommit(commit) || !cache.Has(commit, kConfigFile)) {
    const RemoteFile config = client.Describe(revision, kConfigFile);
    if (config.state != RemoteFile::State::kPresent) {
      throw Error(ErrorCode::kNotFound,
                  "the hub has no config.json for {} at revision {}; check the spelling, and that "
                  "it is a whole "
                  "safetensors model: GGUF files and LoRA adapters are not supported",
                  repository, revision);
    }
    cache.Add(config, client);
    commit = config.commit;  // From here on, a push to the branch cannot mix two versions.
  }
  return commit;
}

// Completes the snapshot of `revision`, asking the hub only what the cache cannot answer, and
// returns its commit.
std::string Download(const std::string& repository, const std::string& revision,
                     const HubCache& cache, HubClient& client) {
  const std::string commit = DownloadConfig(repository, revision, cache, client);
  ReadModelShape(cache.Snapshot(commit) / kConfigFile);  // Refuse before gigabytes move.

  const auto fetch = [&](const std::string& name) {
    if (cache.Has(commit, name)) return true;
    if (cache.IsKnownAbsent(commit, name)) return false;
    const RemoteFile file = client.Describe(commit, name);
    if (file.state == RemoteFile::State::kAbsent) cache.RememberAbsent(commit, name);
    if (file.state != RemoteFile::State::kPresent) return false;
    cache.Add(file, client);
    return true;
  };
  const auto require = [&](const std::string& name, std::string_view advice) {
    if (fetch(name)) return;
    throw Error(ErrorCode::kNotFound, "{} has no {} at revision {}; {}", repository,
                Printable(name), revision, advice);
  };
  // The weights come last, so that a snapshot which has them has the rest.
  require(kTokenizerFile,
          "load its tokenizer in transformers and write one with save_pretrained()");
  std::ranges::for_each(kOptionalFiles, fetch);
  if (!fetch(kWeightsFile)) {
    require(
        kWeightsIndexFile,
        "it has no model.safetensors either, and PyTorch .bin and GGUF files are not supported");
    for (const std::string& shard : ReadShardNames(cache.Snapshot(commit) / kWeightsIndexFile)) {
      require(shard, "its index names that file, so the upload is incomplete");
    }
  }
  // Only now, so that until the new commit is whole the old one remains to fall back on.
  cache.RememberRevision(revision, commit);
  return commit;
}

Error CacheFault(const fs::filesystem_error& error) {
  return {ErrorCode::kFailedPrecondition,
          "cannot use {} in the Hugging Face cache: {}; set HF_HOME to a writable folder with room",
          error.path1().string(), error.code().message()};
}

ModelLocation LocateOnHub(const std::string& repository, const std::string& revision) {
  CheckRevision(revision);
  const fs::path root = CacheRoot();
  const HubCache cache(root, repository);
  const std::optional<std::string> cached = cache.Resolve(revision);
  const std::optional<std::string> missing = cached ? FirstMissing(cache, *cached) : kConfigFile;
  if (!IsOffline()) {
    HubClient client(ClientOptions(repository, !missing));
    try {
      const std::string commit = Download(repository, revision, cache, client);
      return {cache.Snapshot(commit), commit};
    } catch (const Error& error) {
      const ErrorCode code = error.code();
      const bool out_of_reach = code == ErrorCode::kUnavailable ||
                                code == ErrorCode::kFailedPrecondition ||
                                code == ErrorCode::kResourceExhausted;
      if (missing || !out_of_reach) throw;
      spdlog::warn("using the cached commit {}: {}", *cached, error.what());
    } catch (const fs::filesystem_error& error) {
      if (missing) throw;
      spdlog::warn("using the cached commit {}: {}", *cached, CacheFault(error).what());
    }
  } else if (missing) {
    throw Error(ErrorCode::kNotFound,
                "HF_HUB_OFFLINE is set, and the cache in {} lacks {} of {} at revision {}; unset "
                "it to download the model",
                root.string(), Printable(*missing), repository, revision);
  }
  return {cache.Snapshot(*cached), *cached};
}

fs::path LocateConfigOnHub(const std::string& repository, const std::string& revision) {
  CheckRevision(revision);
  const HubCache cache(CacheRoot(), repository);
  const std::optional<std::string> cached = cache.Resolve(revision);
  if (cached && cache.Has(*cached, kConfigFile)) return cache.Snapshot(*cached) / kConfigFile;
  if (IsOffline()) {
    throw Error(ErrorCode::kNotFound,
                "HF_HUB_OFFLINE is set, and the cache lacks the config.json of {}; unset it, or "
                "give that file's path as the model",
                repository);
  }
  HubClient client(ClientOptions(repository, /*has_fallback=*/false));
  const std::string commit = DownloadConfig(repository, revision, cache, client);
  cache.RememberRevision(revision, commit);
  return cache.Snapshot(commit) / kConfigFile;
}

}  // namespace

fs::path LocateConfig(const std::string& model, const std::optional<std::string>& revision) {
  try {
    if (IsHubName(model, ".")) return LocateConfigOnHub(model, revision.value_or("main"));
  } catch (const fs::filesystem_error& error) {
    throw CacheFault(error);
  }
  std::error_code ignored;
  return fs::is_directory(model, ignored) ? fs::path(model) / kConfigFile : fs::path(model);
}

ModelLocation LocateModel(const std::string& name_or_folder,
                          const std::optional<std::string>& revision) {
  try {
    if (IsHubName(name_or_folder, "."))
      return LocateOnHub(name_or_folder, revision.value_or("main"));
  } catch (const fs::filesystem_error& error) {
    throw CacheFault(error);
  }
  std::error_code failure;
  const fs::file_status status = fs::status(name_or_folder, failure);
  if (fs::is_directory(status)) return {.folder = name_or_folder};
  if (fs::exists(status)) {
    throw Error(ErrorCode::kInvalidArgument,
                "{} is a file; name the folder that holds config.json and the safetensors weights "
                "(GGUF is not supported)",
                name_or_folder);
  }
  throw Error(ErrorCode::kNotFound,
              "no such folder: {} ({}); a model is a folder, or a hub name OWNER/NAME where no "
              "folder is called OWNER",
              Quoted(name_or_folder), failure.message());
}

bool IsHubName(const std::string& name_or_folder, const fs::path& base) {
  const auto is_part = [](std::string_view part) {
    // The cache writes the slash as "--".
    return IsWord(part, "-_.") && part.size() <= 96 && Trimmed(part, "-.") == part &&
           part.find("--") == std::string_view::npos;
  };
  const size_t slash = name_or_folder.find('/');
  if (slash == std::string::npos) return false;
  const std::string owner = name_or_folder.substr(0, slash);
  std::error_code ignored;
  return is_part(owner) && is_part(name_or_folder.substr(slash + 1)) &&
         !fs::is_directory(base / owner, ignored);
}

void CheckRevision(const std::string& revision) {
  if (!IsWord(revision, "-_./+@=") || revision.size() > 200 ||
      Trimmed(revision, "/.") != revision || revision.find("..") != std::string::npos) {
    throw Error(ErrorCode::kInvalidArgument,
                "{} is not a revision; give a branch, a tag or a commit, such as main",
                Quoted(revision));
  }
}

}  // namespace ridge
