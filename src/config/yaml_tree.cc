#include "config/yaml_tree.h"

#include <yaml-cpp/eventhandler.h>
#include <yaml-cpp/exceptions.h>
#include <yaml-cpp/parser.h>

#include <map>
#include <sstream>

#include "base/file.h"
#include "base/quote.h"
#include "base/units.h"

namespace ridge {
namespace {

constexpr size_t kMaxFileBytes = kMiB;
constexpr size_t kMaxScalarBytes = 4 * kKiB;
constexpr size_t kMaxDepth = 32;

// Stands where the key would in a fault of the file's form.
constexpr std::string_view kSyntax = "syntax";

}  // namespace

// Listens to the parser's events, because YAML::LoadAll can loop for ever on a stray comma and its
// nodes may contain themselves.
class YamlTree::Builder : public YAML::EventHandler {
 public:
  explicit Builder(YamlTree& tree) : tree_(tree) {}

  void OnDocumentStart(const YAML::Mark& mark) override {
    // A closing "---" starts a document too, but an empty one, which does no harm.
    if (++documents_ > 2) throw SecondDocument(mark);
  }
  void OnDocumentEnd() override {}

  void OnNull(const YAML::Mark& mark, YAML::anchor_t anchor) override {
    Open(YamlNode::Kind::kNull, mark, anchor);
    Close();
  }
  void OnScalar(const YAML::Mark& mark, const std::string& tag, YAML::anchor_t anchor,
                const std::string& text) override {
    if (text.size() > kMaxScalarBytes) {
      throw Fault(mark, fmt::format("a value is longer than the limit of {}",
                                    FormatBytes(kMaxScalarBytes)));
    }
    // Elsewhere, tags such as !env and !include stand for another value than the one written.
    if (tag.size() > 1 && tag.starts_with('!')) {
      throw Fault(mark,
                  fmt::format("the tag {} is not supported; write the value itself", Quoted(tag)));
    }
    Open(YamlNode::Kind::kScalar, mark, anchor).text = text;
    Close();
  }
  void OnAlias(const YAML::Mark& mark, YAML::anchor_t anchor) override {
    if (!anchors_.contains(anchor)) throw Fault(mark, "an alias stands inside its own anchor");
    open_.back().node->children.push_back(anchors_[anchor]);
  }

  void OnSequenceStart(const YAML::Mark& mark, const std::string&, YAML::anchor_t anchor,
                       YAML::EmitterStyle::value) override {
    Open(YamlNode::Kind::kList, mark, anchor);
  }
  void OnSequenceEnd() override { Close(); }
  void OnMapStart(const YAML::Mark& mark, const std::string&, YAML::anchor_t anchor,
                  YAML::EmitterStyle::value) override {
    Open(YamlNode::Kind::kMap, mark, anchor);
  }
  void OnMapEnd() override { Close(); }

 private:
  struct OpenNode {
    YamlNode* node;
    YAML::anchor_t anchor;
  };

  YamlNode& Open(YamlNode::Kind kind, const YAML::Mark& mark, YAML::anchor_t anchor) {
    if (documents_ > 1 && kind != YamlNode::Kind::kNull) throw SecondDocument(mark);
    if (open_.size() == kMaxDepth)
      throw Fault(mark, fmt::format("nested deeper than the limit of {}", kMaxDepth));
    YamlNode& node = tree_.nodes_.emplace_back(YamlNode{.kind = kind, .line = mark.line + 1});
    if (!open_.empty()) open_.back().node->children.push_back(&node);
    open_.push_back({&node, anchor});
    return node;
  }

  void Close() {
    if (open_.back().anchor != YAML::NullAnchor) anchors_[open_.back().anchor] = open_.back().node;
    open_.pop_back();
  }

  Error Fault(const YAML::Mark& mark, std::string_view text) const {
    return tree_.Fault(mark.line + 1, kSyntax, text);
  }
  Error SecondDocument(const YAML::Mark& mark) const {
    return Fault(mark,
                 "a second document starts here, but a config is one; remove the \"---\", or look "
                 "for stray punctuation or indentation");
  }

  YamlTree& tree_;
  int documents_ = 0;
  std::vector<OpenNode> open_;
  std::map<YAML::anchor_t, const YamlNode*> anchors_;
};

YamlTree::YamlTree(const std::filesystem::path& file)
    : YamlTree(file, ReadFile(file, kMaxFileBytes)) {}

YamlTree::YamlTree(std::filesystem::path name, const std::string& text) : file_(std::move(name)) {
  RefuseOddSpaces(text);
  // yaml-cpp notices a quote that never closes only if the text does not end with a line break.
  std::istringstream stream(text.substr(0, text.find_last_not_of(" \t\r\n") + 1));
  Builder builder(*this);
  try {
    YAML::Parser parser(stream);
    while (parser.HandleNextDocument(builder)) {
    }
  } catch (const YAML::Exception& error) {
    if (error.msg == YAML::ErrorMsg::EOF_IN_SCALAR) {
      throw Fault(nodes_.empty() ? 1 : nodes_.back().line, kSyntax,
                  "a quote that opens here or soon after is never closed");
    }
    throw Fault(error.mark.line + 1, kSyntax,
                fmt::format("not valid YAML ({}); check the indentation, and put quotes around a "
                            "value that holds brackets, braces or \": \"",
                            Printable(error.msg)));
  }
  if (nodes_.empty()) nodes_.emplace_back();
}

std::string YamlTree::Message(int line, std::string_view key, std::string_view text) const {
  return fmt::format("{}:{}: {}: {}", file_.string(), line, key, text);
}

Error YamlTree::Fault(int line, std::string_view key, std::string_view text) const {
  return {ErrorCode::kInvalidArgument, "{}", Message(line, key, text)};
}

// yaml-cpp would read such a line otherwise than an editor shows it, or blame something else.
void YamlTree::RefuseOddSpaces(std::string_view text) const {
  std::istringstream lines{std::string(text)};
  int number = 1;
  for (std::string line; std::getline(lines, line); ++number) {
    const size_t start = line.find_first_not_of(" \t\r");
    if (start != std::string::npos && line[start] != '#' && line.find('\t') < start) {
      throw Fault(number, kSyntax, "the line is indented with a tab; YAML needs spaces");
    }
    if (line.find("\u00a0") < line.find('#')) {
      throw Fault(number, kSyntax,
                  "the line holds a no-break space, as text copied from a web page may; type a "
                  "plain space");
    }
    // In UTF-16, a zero byte stands between the two halves of a CRLF.
    if (line.find_first_not_of(std::string_view("\r\0", 2), line.find('\r')) != std::string::npos) {
      throw Fault(number, kSyntax, "a line ends with a lone CR; save the file with LF or CRLF");
    }
  }
}

}  // namespace ridge
