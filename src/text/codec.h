// A checkpoint's tokenizer, chat template and end tokens. Immutable: any thread may call it.
#pragma once

#include <filesystem>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/ids.h"
#include "text/tokenizer.h"

namespace ridge {

class ChatFormat;

struct ChatMessage {
  std::string role;
  std::string content;
};

class TextCodec {
 public:
  // Needs tokenizer.json in `folder`. A missing or broken chat template fails only EncodeChat.
  explicit TextCodec(const std::filesystem::path& folder);

  // As the `tokenizers` package encodes: a special token's spelling becomes that token.
  std::vector<TokenId> EncodeText(std::string_view text, bool add_special_tokens = true) const;

  // The prompt for the assistant's next turn. Only the template can write special tokens: their
  // spellings inside `messages` stay text. Throws kFailedPrecondition if the model has no usable
  // template, and kInvalidArgument if the template refuses the messages.
  std::vector<TokenId> EncodeChat(std::span<const ChatMessage> messages) const;

  // Those that the tokenizer's config names. The model's own configs may name more.
  const std::vector<TokenId>& end_tokens() const { return end_tokens_; }

  const Tokenizer& tokenizer() const { return tokenizer_; }

 private:
  Tokenizer tokenizer_;
  std::shared_ptr<const ChatFormat> chat_format_;
  std::vector<TokenId> end_tokens_;
};

}  // namespace ridge
