#include "text/jinja/lexer.h"

#include <algorithm>
#include <charconv>
#include <optional>

#include "text/jinja/limits.h"
#include "text/jinja/strings.h"
#include "text/unicode.h"

namespace ridge::jinja {
namespace {

using Kind = Token::Kind;

bool IsDigit(char c) { return c >= '0' && c <= '9'; }
bool IsDigitOrGap(char c) { return IsDigit(c) || c == '_'; }
bool IsNamePart(char c) {
  return IsDigitOrGap(c) || (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z');
}

// Every kind of line ending becomes \n, and the one that ends the file is dropped.
std::string NormalizeLineEndings(std::string_view source) {
  std::string text(
      MarkedText(std::string(source)).Replace("\r\n", "\n").Replace("\r", "\n").view());
  if (text.ends_with('\n')) text.pop_back();
  return text;
}

class Lexer {
 public:
  explicit Lexer(std::string_view source) : source_(source) {}

  std::vector<Token> Run() && {
    while (at_ < source_.size()) {
      LexTextUntil(NextTag());
      if (const auto raw_begin = BareTagEnd(at_, "raw")) {
        LexRaw(*raw_begin);
      } else if (rest().starts_with("{#")) {
        SkipComment();
      } else if (!rest().empty()) {
        LexTag();
      }
    }
    Emit(Kind::kEnd, "");
    return std::move(tokens_);
  }

 private:
  std::string_view rest() const { return source_.substr(at_); }
  char CharAt(size_t offset) const { return offset < source_.size() ? source_[offset] : '\0'; }
  bool IsSignAt(size_t offset) const { return CharAt(offset) == '-' || CharAt(offset) == '+'; }
  size_t AfterSpace(size_t offset) const {
    return offset + Trimmed(source_.substr(offset), Side::kLeft).begin;
  }

  void MoveTo(size_t offset) {
    line_ += std::ranges::count(source_.substr(at_, offset - at_), '\n');
    at_ = offset;
  }

  bool Accept(std::string_view text) {
    if (!rest().starts_with(text)) return false;
    MoveTo(at_ + text.size());
    return true;
  }

  std::string_view TakeWhile(bool (*wanted)(char)) {
    const size_t begin = at_;
    while (wanted(CharAt(at_))) ++at_;
    return source_.substr(begin, at_ - begin);
  }

  void Emit(Kind kind, std::string_view text) {
    tokens_.push_back({kind, std::string(text), line_});
  }

  [[noreturn]] void Reject(std::string_view problem) const { Fail("line {}: {}", line_, problem); }

  size_t NextTag() const {
    for (size_t at = at_; (at = source_.find('{', at)) != source_.npos; ++at) {
      if (CharAt(at + 1) == '{' || CharAt(at + 1) == '%' || CharAt(at + 1) == '#') return at;
    }
    return source_.size();
  }

  // The tag at `end` decides how much of the white space before it is kept.
  void LexTextUntil(size_t end) {
    std::string_view text = source_.substr(at_, end - at_);
    const size_t kept = Trimmed(text, Side::kRight).end;
    if (CharAt(end + 2) == '-') {
      text = text.substr(0, kept);
    } else if (end < source_.size() && CharAt(end + 1) != '{' && CharAt(end + 2) != '+') {
      const size_t line_begin = text.rfind('\n') + 1;
      const bool starts_line = line_begin > 0 || at_ == 0 || source_[at_ - 1] == '\n';
      if (starts_line && kept <= line_begin) text = text.substr(0, line_begin);
    }
    if (!text.empty()) Emit(Kind::kText, text);
    MoveTo(end);
  }

  // Passes `closer`, if it comes next, and the white space that it takes with it.
  bool AcceptCloser(std::string_view closer, bool trims_newline) {
    const char sign = IsSignAt(at_) ? CharAt(at_) : '\0';
    if (!rest().substr(sign != '\0').starts_with(closer)) return false;
    MoveTo(at_ + (sign != '\0') + closer.size());
    if (sign == '-') MoveTo(AfterSpace(at_));
    if (sign == '\0' && trims_newline) Accept("\n");
    return true;
  }

  // If a tag that holds only `name` opens at `offset`, where its closer begins.
  std::optional<size_t> BareTagEnd(size_t offset, std::string_view name) const {
    if (!source_.substr(offset).starts_with("{%")) return std::nullopt;
    offset = AfterSpace(offset + 2 + IsSignAt(offset + 2));
    if (!source_.substr(offset).starts_with(name)) return std::nullopt;
    offset = AfterSpace(offset + name.size());
    if (!source_.substr(offset + IsSignAt(offset)).starts_with("%}")) return std::nullopt;
    return offset;
  }

  void LexRaw(size_t closer) {
    MoveTo(closer);
    AcceptCloser("%}", /*trims_newline=*/false);
    for (size_t at = at_; (at = source_.find("{%", at)) != source_.npos; ++at) {
      if (const auto end = BareTagEnd(at, "endraw")) {
        LexTextUntil(at);
        MoveTo(*end);
        AcceptCloser("%}", /*trims_newline=*/true);
        return;
      }
    }
    Reject("'raw' has no 'endraw'");
  }

  void SkipComment() {
    MoveTo(at_ + 2 + IsSignAt(at_ + 2));
    while (!AcceptCloser("#}", /*trims_newline=*/true)) {
      if (rest().empty()) Reject("a comment is not closed");
      MoveTo(at_ + 1);
    }
  }

  void LexTag() {
    const bool is_block = rest().starts_with("{%");
    const std::string_view closer = is_block ? "%}" : "}}";
    Emit(Kind::kSymbol, rest().substr(0, 2));
    MoveTo(at_ + 2 + IsSignAt(at_ + 2));
    open_braces_ = 0;
    for (;;) {
      MoveTo(AfterSpace(at_));
      if (rest().empty()) Reject(fmt::format("a tag has no '{}'", closer));
      if (open_braces_ == 0 && AcceptCloser(closer, is_block)) return Emit(Kind::kSymbol, closer);
      const char first = CharAt(at_);
      if (IsDigit(first)) {
        LexNumber();
      } else if (IsNamePart(first)) {
        Emit(Kind::kName, TakeWhile(IsNamePart));
      } else if (first == '"' || first == '\'') {
        LexString();
      } else {
        LexSymbol();
      }
    }
  }

  void LexNumber() {
    const size_t begin = at_;
    const bool is_index = source_[begin - 1] == '.';  // As in `pairs.0.1`.
    const size_t whole = TakeWhile(IsDigitOrGap).size();
    if (!is_index && IsDigit(CharAt(at_ + 1)) && Accept(".")) TakeWhile(IsDigitOrGap);
    const size_t exponent = at_ + 1 + IsSignAt(at_ + 1);
    if ((CharAt(at_) == 'e' || CharAt(at_) == 'E') && IsDigit(CharAt(exponent))) {
      MoveTo(exponent);
      TakeWhile(IsDigitOrGap);
    }
    Emit(at_ - begin == whole ? Kind::kInteger : Kind::kFloat, source_.substr(begin, at_ - begin));
    std::erase(tokens_.back().text, '_');
  }

  void LexString() {
    const std::string_view quote = source_.substr(at_++, 1);
    std::string text;
    while (!Accept(quote)) {
      if (rest().empty()) Reject("a string is not closed");
      if (Accept("\\")) {
        text += LexEscape();
      } else {
        text += CharAt(at_);
        MoveTo(at_ + 1);
      }
    }
    Emit(Kind::kString, text);
  }

  // Python's escapes. After an unknown one, the backslash stays.
  std::string LexEscape() {
    constexpr std::string_view kLetters = "abfnrtv\\'\"";
    constexpr std::string_view kMeanings = "\a\b\f\n\r\t\v\\'\"";
    if (Accept("\n")) return "";
    if (const size_t index = kLetters.find(CharAt(at_)); index != kLetters.npos) {
      ++at_;
      return {kMeanings[index]};
    }
    const size_t hex_digits = Accept("x") ? 2 : Accept("u") ? 4 : Accept("U") ? 8 : 0;
    const std::string_view digits = rest().substr(0, hex_digits > 0 ? hex_digits : 3);
    uint32_t code = 0;
    const size_t used =
        std::from_chars(digits.begin(), digits.end(), code, hex_digits > 0 ? 16 : 8).ptr -
        digits.begin();
    if (used < hex_digits || code > 0x10FFFF || (code >= 0xD800 && code <= 0xDFFF)) {
      Reject("a string's escape names no character");
    }
    at_ += used;
    return used > 0 ? EncodeCharacter(code) : "\\";
  }

  void LexSymbol() {
    for (const std::string_view symbol : {"**", "//", "==", "!=", "<=", ">="}) {
      if (Accept(symbol)) return Emit(Kind::kSymbol, symbol);
    }
    // The parser rejects any that mean nothing.
    const std::string_view symbol = rest().substr(0, CharacterAt(source_, at_).size);
    open_braces_ += (symbol == "{") - (symbol == "}" && open_braces_ > 0);
    Emit(Kind::kSymbol, symbol);
    at_ += symbol.size();
  }

  std::string_view source_;
  size_t at_ = 0;
  int line_ = 1;
  int open_braces_ = 0;  // Inside them, }} closes two mappings and not the tag.
  std::vector<Token> tokens_;
};

}  // namespace

std::vector<Token> Lex(std::string_view source) {
  return Lexer(NormalizeLineEndings(source)).Run();
}

}  // namespace ridge::jinja
