#include "model/hub_client.h"

#include <curl/curl.h>

#include <array>
#include <exception>
#include <map>
#include <thread>

#include "base/ascii.h"
#include "base/error.h"
#include "base/quote.h"
#include "base/units.h"

namespace ridge {
namespace {

constexpr int kMaxFailures = 5;  // In a row, with no byte gained.
constexpr Seconds kFirstPause{0.2};
constexpr long kShortTrySeconds = 3;
constexpr long kConnectSeconds = 10;
constexpr long kMaxRedirects = 10;

std::string Escaped(std::string_view text, std::string_view kept) {
  std::string escaped;
  for (const char c : text) {
    const bool plain = IsWord({&c, 1}, kept);
    escaped += plain ? std::string(1, c) : fmt::format("%{:02X}", static_cast<unsigned char>(c));
  }
  return escaped;
}

// An endpoint's URL may hold a password.
std::string Host(std::string_view url) { return Printable(url.substr(url.rfind('@') + 1)); }

}  // namespace

// One request, followed through its redirects.
struct HubClient::Exchange {
  std::string Header(const std::string& name) const {
    const auto found = headers.find(name);
    return found == headers.end() ? "" : found->second;
  }

  bool Succeeded() const { return result == CURLE_OK && status / 100 == 2; }
  bool MayPassNextTime() const {
    return result != CURLE_OK || status == 408 || status == 429 || status >= 500;
  }

  size_t TakeHeader(std::string_view line) {
    const size_t colon = line.find(':');
    if (line.starts_with("HTTP/")) {
      status = ToNumber<int>(line.substr(line.find(' ') + 1, 3)).value_or(0);
      // What the hub says in its X- headers still holds after a redirect; the rest does not.
      std::erase_if(headers, [](const auto& header) { return !header.first.starts_with("x-"); });
    } else if (colon != std::string_view::npos) {
      headers.emplace(Lowered(line.substr(0, colon)), Trimmed(line.substr(colon + 1)));
    } else if (!on_body && status / 100 == 3 && headers.contains("x-linked-size")) {
      described = true;
      return 0;
    }
    return line.size();
  }

  size_t TakeBody(std::string_view bytes) {
    try {
      if (status / 100 == 2) on_body(bytes);
      return bytes.size();
    } catch (...) {
      thrown = std::current_exception();  // It must not unwind through libcurl.
      return 0;
    }
  }

  size_t first_byte = 0;
  Sink on_body;  // Empty for a HEAD request.

  CURLcode result = CURLE_OK;
  std::array<char, CURL_ERROR_SIZE> reason{};
  int status = 0;
  std::map<std::string, std::string> headers;
  bool described = false;  // A redirect said all there is to know, so it was not followed.
  std::exception_ptr thrown;
};

HubClient::HubClient(Options options)
    : options_(std::move(options)), curl_(curl_easy_init(), curl_easy_cleanup) {
  RIDGE_ASSERT(curl_ != nullptr);
}

RemoteFile HubClient::Describe(const std::string& revision, const std::string& name) {
  Exchange exchange;
  for (int failures = 1;; ++failures) {
    Perform(revision, name, exchange);
    if (!exchange.MayPassNextTime()) break;
    RetryOrThrow(exchange, failures);
    exchange = {};
  }
  options_.has_fallback = false;

  RemoteFile file = {.name = name};
  if (const std::string code = exchange.Header("x-error-code");
      exchange.status == 404 && (code.empty() || code == "EntryNotFound")) {
    file.state = code.empty() ? RemoteFile::State::kBare404 : RemoteFile::State::kAbsent;
    return file;
  }
  if (!exchange.described) ThrowIfRefused(exchange, revision);

  const auto linked = [&](const char* preferred, const char* other) {
    return exchange.Header(exchange.headers.contains(preferred) ? preferred : other);
  };
  const std::string etag = linked("x-linked-etag", "etag");
  const std::optional<size_t> size = ToNumber<size_t>(linked("x-linked-size", "content-length"));
  file.etag = Trimmed(etag.substr(etag.starts_with("W/") ? 2 : 0), "\"");
  file.commit = exchange.Header("x-repo-commit");
  if (!IsCommit(file.commit) || (IsCommit(revision) && file.commit != revision) ||
      !IsWord(file.etag, "-_") || file.etag.size() > 128 || !size) {
    throw Error(
        ErrorCode::kUnavailable,
        "{} does not answer like a Hugging Face hub: it gives {} the commit {}, the etag {} "
        "and {} size; check HF_ENDPOINT and any proxy",
        Host(options_.endpoint), Printable(name), Quoted(file.commit), Quoted(file.etag),
        size ? "a" : "no");
  }
  file.size = *size;
  return file;
}

void HubClient::Download(const RemoteFile& file, size_t offset, const Sink& sink) {
  for (int failures = 0; offset < file.size;) {
    Exchange exchange = {.first_byte = offset};
    size_t received = 0;
    exchange.on_body = [&](std::string_view bytes) {
      // A server may ignore the range and start over.
      const bool partial = exchange.status == 206;
      const size_t position = (partial ? exchange.first_byte : 0) + received;
      received += bytes.size();
      if (position + bytes.size() > file.size ||
          (partial && !exchange.Header("content-range")
                           .starts_with(fmt::format("bytes {}-", exchange.first_byte)))) {
        throw Error(ErrorCode::kDataLoss,
                    "{} sent bytes of {} that were not asked for; check HF_ENDPOINT and any proxy",
                    Host(options_.endpoint), Printable(file.name));
      }
      bytes.remove_prefix(std::min(offset - position, bytes.size()));
      sink(bytes);
      offset += bytes.size();
    };
    Perform(file.commit, file.name, exchange);
    if (offset == file.size) break;
    if (!exchange.MayPassNextTime()) ThrowIfRefused(exchange, file.commit);
    failures = offset > exchange.first_byte ? 1 : failures + 1;
    RetryOrThrow(exchange, failures);
  }
}

void HubClient::Perform(const std::string& revision, const std::string& name, Exchange& exchange) {
  curl_easy_reset(curl_.get());
  const auto set = [&](CURLoption option, auto value) {
    curl_easy_setopt(curl_.get(), option, value);
  };
  set(CURLOPT_URL, fmt::format("{}/{}/resolve/{}/{}", options_.endpoint, options_.repository,
                               Escaped(revision, "-_."), Escaped(name, "-_./"))
                       .c_str());
  set(CURLOPT_USERAGENT, "ridge");
  set(CURLOPT_NOBODY, exchange.on_body ? 0L : 1L);
  if (exchange.first_byte > 0) set(CURLOPT_RANGE, fmt::format("{}-", exchange.first_byte).c_str());

  set(CURLOPT_FOLLOWLOCATION, 1L);
  set(CURLOPT_MAXREDIRS, kMaxRedirects);
  set(CURLOPT_PROTOCOLS_STR, options_.endpoint.starts_with("https:") ? "https" : "http,https");
  if (options_.ca_file) set(CURLOPT_CAINFO, options_.ca_file->c_str());
  if (options_.token) {
    // libcurl withholds it after a redirect to another scheme, host or port.
    set(CURLOPT_HTTPAUTH, CURLAUTH_BEARER);
    set(CURLOPT_XOAUTH2_BEARER, options_.token->c_str());
  }

  set(CURLOPT_NOSIGNAL, 1L);
  set(CURLOPT_QUICK_EXIT, 1L);  // Or a timeout would still wait for a silent DNS server.
  set(CURLOPT_CONNECTTIMEOUT, kConnectSeconds);
  set(CURLOPT_TIMEOUT, options_.has_fallback ? kShortTrySeconds : 0L);
  set(CURLOPT_LOW_SPEED_LIMIT, 1L);
  set(CURLOPT_LOW_SPEED_TIME, long{options_.stall_seconds});

  set(CURLOPT_BUFFERSIZE, long{512 * kKiB});
  set(CURLOPT_ERRORBUFFER, exchange.reason.data());
  set(CURLOPT_HEADERDATA, &exchange);
  set(
      CURLOPT_HEADERFUNCTION, +[](char* data, size_t, size_t size, void* to) {
        return static_cast<Exchange*>(to)->TakeHeader({data, size});
      });
  set(CURLOPT_WRITEDATA, &exchange);
  set(
      CURLOPT_WRITEFUNCTION, +[](char* data, size_t, size_t size, void* to) {
        return static_cast<Exchange*>(to)->TakeBody({data, size});
      });

  const CURLcode result = curl_easy_perform(curl_.get());
  curl_easy_reset(curl_.get());  // The handle outlives `exchange`.
  if (exchange.thrown) std::rethrow_exception(exchange.thrown);
  exchange.result = exchange.described ? CURLE_OK : result;
}

void HubClient::RetryOrThrow(const Exchange& exchange, int failures) const {
  const bool untrusted = exchange.result == CURLE_PEER_FAILED_VERIFICATION ||
                         exchange.result == CURLE_SSL_CACERT_BADFILE;
  if (failures < kMaxFailures && !options_.has_fallback && !untrusted) {
    std::this_thread::sleep_for(kFirstPause * (1 << (failures - 1)));
    return;
  }
  std::string reason = fmt::format("HTTP status {}", exchange.status);
  if (exchange.Succeeded()) reason = "the file ends early";
  if (exchange.result != CURLE_OK) {
    reason = exchange.reason[0] != 0 ? exchange.reason.data() : curl_easy_strerror(exchange.result);
  }
  throw Error(ErrorCode::kUnavailable, "cannot download {} from {} ({}); {}", options_.repository,
              Host(options_.endpoint), Printable(reason),
              untrusted ? "set SSL_CERT_FILE to a file of the certificates to trust"
                        : "check the network and HF_ENDPOINT, then run again to resume");
}

void HubClient::ThrowIfRefused(const Exchange& exchange, const std::string& revision) const {
  if (exchange.Succeeded()) return;
  const std::string& repository = options_.repository;
  const std::string host = Host(options_.endpoint);
  const std::string code = exchange.Header("x-error-code");
  const char* token_advice =
      options_.token ? "check that the token in HF_TOKEN or the token file is valid and has access"
                     : "set HF_TOKEN to a token that has access";
  if (code == "RevisionNotFound") {
    throw Error(ErrorCode::kNotFound, "{} has no branch, tag or commit {} on {}", repository,
                Quoted(revision), host);
  }
  if (code == "GatedRepo") {
    throw Error(ErrorCode::kFailedPrecondition, "{0} is gated; ask for access at {1}/{0} and {2}",
                repository, host, token_advice);
  }
  // To a stranger, the hub does not tell a private repository from a missing one.
  if (code == "RepoNotFound" || exchange.status == 401 || exchange.status == 403) {
    throw Error(ErrorCode::kFailedPrecondition,
                "{} is missing or private on {} (HTTP status {}); check its spelling, or {}",
                repository, host, exchange.status, token_advice);
  }
  throw Error(ErrorCode::kUnavailable,
              "cannot download {} from {} (HTTP status {}); check HF_ENDPOINT", repository, host,
              exchange.status);
}

}  // namespace ridge
