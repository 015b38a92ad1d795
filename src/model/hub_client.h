// The HTTP side of the Hugging Face hub. Private to this library.
#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

namespace ridge {

inline bool IsHex(std::string_view text, size_t digits) {
  return text.size() == digits && text.find_first_not_of("0123456789abcdef") == std::string::npos;
}
inline bool IsCommit(std::string_view revision) { return IsHex(revision, 40); }

// The hub's answer about a file. `commit` and `etag` are safe to use as file names.
struct RemoteFile {
  // A mirror's bare 404 does not say what is missing, so it is not worth remembering.
  enum class State { kPresent, kAbsent, kBare404 };

  std::string name;
  State state = State::kPresent;
  std::string commit;
  std::string etag;  // The SHA-256, for the large files that the hub keeps outside Git.
  size_t size = 0;
};

// Reads one repository, for one thread. Throws kUnavailable once retries are spent, and
// kFailedPrecondition if access is denied.
class HubClient {
 public:
  struct Options {
    std::string endpoint;
    std::string repository;
    std::optional<std::string> token;  // Sent only to the endpoint's scheme, host and port.
    std::optional<std::string> ca_file;
    int stall_seconds = 30;
    bool has_fallback = false;  // If so, the first request gets one short try.
  };
  using Sink = std::function<void(std::string_view)>;

  explicit HubClient(Options options);

  RemoteFile Describe(const std::string& revision, const std::string& name);

  // Hands `sink` each byte of `file` from `offset` on, once and in order.
  void Download(const RemoteFile& file, size_t offset, const Sink& sink);

 private:
  struct Exchange;

  void Perform(const std::string& revision, const std::string& name, Exchange& exchange);
  void RetryOrThrow(const Exchange& exchange, int failures) const;
  void ThrowIfRefused(const Exchange& exchange, const std::string& revision) const;

  Options options_;
  std::unique_ptr<void, void (*)(void*)> curl_;  // Kept for its open connections.
};

}  // namespace ridge
