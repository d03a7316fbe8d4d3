#include <llvm/Demangle/ItaniumDemangle.h>

#include <algorithm>
#include <memory_resource>
#include <utility>

#include "profile/names/manglings.h"

namespace tally::mangling {
namespace {

using namespace llvm::itanium_demangle;

class NodeAllocator {
 public:
  template <typename T, typename... Args>
  T* makeNode(Args&&... args) {
    return new (memory_.allocate(sizeof(T))) T(std::forward<Args>(args)...);
  }
  void* allocateNodeArray(size_t size) { return memory_.allocate(size * sizeof(Node*) + 1); }

 private:
  std::pmr::monotonic_buffer_resource memory_{4096};
};

// Reads the forms that GCC writes and LLVM's parser refuses. The base class calls these methods in place of its own.
// The first form is ambiguous with the standard one, so this parser is only the second try.
class GccParser : public AbstractManglingParser<GccParser, NodeAllocator> {
 public:
  using AbstractManglingParser::AbstractManglingParser;

  // In `X<T>::value` the ABI allows only a few kinds of type for X, but GCC writes any: `std::swap` has
  // `srSt6__and_I...E5value`.
  Node* parseUnresolvedName(bool is_global) {
    if (!consumeIf("sr")) return AbstractManglingParser::parseUnresolvedName(is_global);
    Node* scope = parseType();
    Node* member = scope != nullptr ? parseBaseUnresolvedName() : nullptr;
    return member != nullptr ? make<QualifiedName>(scope, member) : nullptr;
  }

  // Before version 6 of GCC's ABI, a parameter pack started with I, not J.
  Node* parseTemplateArg() {
    if (!consumeIf('I')) return AbstractManglingParser::parseTemplateArg();
    const size_t first = Names.size();
    while (!consumeIf('E')) {
      Node* argument = parseTemplateArg();
      if (argument == nullptr) return nullptr;
      Names.push_back(argument);
    }
    return make<TemplateArgumentPack>(popTrailingNodeArray(first));
  }

  Node* parseOperatorName(NameState* namestate) {
    return consumeIf("pm") ? make<NameType>("operator->*") : AbstractManglingParser::parseOperatorName(namestate);
  }

  Node* parseSpecialName() {
    if (!consumeIf("GTt")) return AbstractManglingParser::parseSpecialName();
    Node* function = parseEncoding();
    return function != nullptr ? make<SpecialName>("transaction clone for ", function) : nullptr;
  }
};

// Walks a name as printing it would, and stops once it is too large.
class Measure {
 public:
  bool fits(const Node* name) {
    add(name);
    return size_ <= kMaxNameSize;
  }

 private:
  void add(const Node* node) {
    if (node != nullptr && ++size_ <= kMaxNameSize) node->visit([this](const auto* exact) { add_parts(*exact); });
  }
  void add(NodeArray nodes) {
    for (const Node* node : nodes) add(node);
  }
  void add(std::string_view text) { size_ += text.size(); }
  void add(auto flag)
    requires std::is_arithmetic_v<decltype(flag)> || std::is_enum_v<decltype(flag)>
  {}

  void add_parts(const auto& node) {
    node.match([&](auto... parts) { (add(parts), ...); });
  }

  void add_parts(const ForwardTemplateReference& node) {
    if (std::exchange(node.Printing, true)) return;
    add(node.Ref);
    node.Printing = false;
  }

  // The pattern around a pack is printed once for each element.
  void add_parts(const ParameterPack& pack) {
    pack.match([this](NodeArray elements) {
      const size_t longest = std::max(longest_pack_, elements.size());
      add(elements);
      longest_pack_ = longest;
    });
  }

  void add_parts(const ParameterPackExpansion& expansion) { add_repeated(expansion.getChild()); }
  void add_parts(const SizeofParamPackExpr& size) {
    size.match([this](const Node* pack) { add_repeated(pack); });
  }
  void add_parts(const FoldExpr& fold) {
    fold.match([this](bool, std::string_view, const Node* pack, const Node* first) {
      add_repeated(pack);
      add(first);
    });
  }

  void add_repeated(const Node* pattern) {
    const size_t start = size_;
    const size_t outer_longest = std::exchange(longest_pack_, 1);
    add(pattern);
    if (size_ <= kMaxNameSize) size_ += (size_ - start) * (longest_pack_ - 1);
    longest_pack_ = outer_longest;
  }

  size_t size_ = 0;
  size_t longest_pack_ = 1;
};

template <typename Parser>
std::optional<std::string> demangle_with(std::string_view symbol, bool with_signature) {
  Parser parser(symbol.data(), symbol.data() + symbol.size());
  const Node* name = parser.parse();
  if (name == nullptr || !Measure().fits(name)) return std::nullopt;
  if (!with_signature && name->getKind() == Node::KFunctionEncoding) {
    name = static_cast<const FunctionEncoding*>(name)->getName();
  }
  OutputBuffer buffer;
  name->print(buffer);
  const MallocText text(buffer.getBuffer(), &std::free);
  return std::string(std::string_view(buffer));
}

}  // namespace

std::optional<std::string> demangle_cxx(std::string_view symbol, bool with_signature) {
  std::optional<std::string> name = demangle_with<ManglingParser<NodeAllocator>>(symbol, with_signature);
  return name ? name : demangle_with<GccParser>(symbol, with_signature);
}

}  // namespace tally::mangling
