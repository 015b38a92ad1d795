// How a model wants a conversation written: its template, and the special tokens that the
// template refers to. Immutable: any thread may call it.
#pragma once

#include <filesystem>
#include <optional>
#include <string>

#include "text/jinja/template.h"
#include "text/jinja/value.h"
#include "text/marked_text.h"
#include "text/tokenizer_config.h"

namespace ridge {

class ChatFormat {
 public:
  // A missing or broken template fails Render and not this, so that raw text is still served.
  ChatFormat(const std::filesystem::path& folder, const TokenizerConfig& config);

  // `request` holds `messages`, and may set any other variable, such as `tools`.
  MarkedText Render(const jinja::Dict& request) const;

 private:
  jinja::Dict defaults_;
  std::optional<jinja::Template> template_;
  std::string problem_;  // Why there is no template.
};

}  // namespace ridge
