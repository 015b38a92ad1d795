#include "text/chat_format.h"

#include "base/error.h"

namespace ridge {
namespace {

jinja::Template ParseTemplate(const TemplateSource& source) {
  try {
    return jinja::Template(source.text);
  } catch (const Error& error) {
    throw Error(error.code(), "{}: {}", source.file.string(), error.what());
  }
}

}  // namespace

ChatFormat::ChatFormat(const std::filesystem::path& folder, const TokenizerConfig& config)
    : defaults_(config.special_tokens) {
  defaults_.Set("add_generation_prompt", jinja::Value::Bool(true));
  defaults_.Set("tools", jinja::Value::None());
  defaults_.Set("documents", jinja::Value::None());
  try {
    if (const auto source = FindChatTemplate(folder, config)) {
      template_ = ParseTemplate(*source);
    } else {
      problem_ = "this model has no chat template";
    }
  } catch (const Error& error) {
    problem_ = fmt::format("this model's chat template is unusable ({})", error.what());
  }
}

MarkedText ChatFormat::Render(const jinja::Dict& request) const {
  if (!template_) {
    throw Error(ErrorCode::kFailedPrecondition, "{}; send raw text instead of messages", problem_);
  }
  jinja::Dict variables = defaults_;
  for (const auto& [name, value] : request.entries()) variables.Set(name, value);
  try {
    return template_->Render(variables);
  } catch (const Error& error) {
    throw Error(error.code(), "the model's chat template refuses these messages, at its {}",
                error.what());
  }
}

}  // namespace ridge
