#include "text/codec.h"

#include <algorithm>
#include <array>

#include "base/error.h"
#include "text/chat_format.h"
#include "text/tokenizer_config.h"
#include "text/unicode.h"

namespace ridge {
namespace {

using jinja::Value;

// Templates build special tokens out of these, as in '<|' + role + '|>', so they go unmarked.
constexpr std::array<std::string_view, 7> kStandardRoles = {
    "system", "developer", "user", "assistant", "tool", "function", "ipython"};

Value ToValue(const ChatMessage& message, size_t index) {
  RequireUtf8(message.role, fmt::format("messages[{}].role", index));
  RequireUtf8(message.content, fmt::format("messages[{}].content", index));
  const bool is_standard = std::ranges::count(kStandardRoles, message.role) > 0;
  jinja::Dict fields;
  fields.Set("role", Value::String(message.role, /*marked=*/!is_standard));
  fields.Set("content", Value::String(message.content, /*marked=*/true));
  return Value(std::move(fields));
}

}  // namespace

TextCodec::TextCodec(const std::filesystem::path& folder) : tokenizer_(folder / "tokenizer.json") {
  const TokenizerConfig config(folder);
  chat_format_ = std::make_shared<const ChatFormat>(folder, config);
  for (const std::string_view name : {"eos_token", "eot_token"}) {
    const Value* spelling = config.special_tokens.Find(name);
    const auto token = spelling != nullptr ? tokenizer_.Find(spelling->view()) : std::nullopt;
    if (token && std::ranges::count(end_tokens_, *token) == 0) end_tokens_.push_back(*token);
  }
}

std::vector<TokenId> TextCodec::EncodeText(std::string_view text, bool add_special_tokens) const {
  return tokenizer_.Encode(MarkedText(std::string(text)), add_special_tokens);
}

std::vector<TokenId> TextCodec::EncodeChat(std::span<const ChatMessage> messages) const {
  if (messages.empty()) {
    throw Error(ErrorCode::kInvalidArgument, "messages is empty; send at least one");
  }
  jinja::List list;
  for (const ChatMessage& message : messages) list.push_back(ToValue(message, list.size()));
  jinja::Dict request;
  request.Set("messages", Value(std::move(list)));
  const MarkedText prompt = chat_format_->Render(request);
  if (prompt.size() == 0) {
    throw Error(ErrorCode::kInvalidArgument,
                "the model's chat template makes an empty prompt of these messages; check their "
                "roles, or send raw text");
  }
  // A model that wants BOS has a template that writes it.
  return tokenizer_.Encode(prompt, /*add_special_tokens=*/false);
}

}  // namespace ridge
