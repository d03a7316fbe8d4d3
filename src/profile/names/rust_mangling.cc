#include <llvm/Demangle/Demangle.h>

#include <algorithm>
#include <cctype>
#include <charconv>
#include <utility>
#include <vector>

#include "profile/names/manglings.h"

namespace tally::mangling {
namespace {

bool is_rust_hash(std::string_view part) {
  const auto is_hex = [](unsigned char c) { return std::isxdigit(c) != 0; };
  return part.size() == 17 && part[0] == 'h' && std::ranges::all_of(part.substr(1), is_hex);
}

// What the escape between two dollar signs stands for, or nothing.
std::string rust_escape(std::string_view code) {
  constexpr std::pair<std::string_view, const char*> kEscapes[] = {{"LT", "<"}, {"GT", ">"}, {"LP", "("}, {"RP", ")"},
                                                                   {"C", ","},  {"RF", "&"}, {"BP", "*"}, {"SP", "@"}};
  for (const auto& [name, text] : kEscapes) {
    if (code == name) return text;
  }
  unsigned point = 0;
  const char* end = code.data() + code.size();
  if (!code.starts_with('u') || std::from_chars(code.data() + 1, end, point, 16).ptr != end) return "";
  if (point == 0 || point > 0x10ffff) return "";
  const int followers = point < 0x80 ? 0 : point < 0x800 ? 1 : point < 0x10000 ? 2 : 3;
  std::string utf8(1, static_cast<char>((followers == 0 ? 0 : 0xff80 >> followers) | point >> 6 * followers));
  for (int i = followers - 1; i >= 0; i--) utf8 += static_cast<char>(0x80 | (point >> 6 * i & 0x3f));
  return utf8;
}

void append_rust_part(std::string& name, std::string_view part) {
  if (part.starts_with("_$")) part.remove_prefix(1);
  while (!part.empty()) {
    const size_t close = part[0] == '$' ? part.find('$', 1) : std::string_view::npos;
    const std::string escaped = close == std::string_view::npos ? "" : rust_escape(part.substr(1, close - 1));
    const bool is_separator = part.starts_with("..");
    name += !escaped.empty() ? escaped : is_separator ? "::" : std::string(1, part[0]);
    part.remove_prefix(!escaped.empty() ? close + 1 : is_separator ? 2 : 1);
  }
}

// Walks the grammar of a v0 symbol as printing it would, and stops once the name is too large.
class Measure {
 public:
  // `text` starts after "_R", where back references count from.
  explicit Measure(std::string_view text) : text_(text) {}

  bool fits() {
    item();
    return !is_stopped();
  }

 private:
  static constexpr int kMaxDepth = 300;

  bool is_stopped() const { return size_ > kMaxNameSize; }
  void stop() { size_ = kMaxNameSize + 1; }

  char take() {
    if (at_ >= text_.size()) stop();
    return ++size_ > kMaxNameSize ? 'E' : text_[at_++];
  }

  bool accept(char c) { return is_stopped() ? c == 'E' : at_ < text_.size() && text_[at_] == c && take() == c; }

  size_t base62() {
    constexpr std::string_view kDigits = "0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ";
    if (accept('_')) return 0;
    size_t value = 0;
    for (char c = take(); c != '_' && !is_stopped(); c = take()) value = value * kDigits.size() + kDigits.find(c);
    return value + 1;
  }

  void skip_number_after(char tag) {
    if (accept(tag)) base62();
  }

  void identifier() {
    accept('u');
    size_t length = 0;
    if (!accept('0')) {
      at_ = std::from_chars(text_.data() + at_, text_.data() + text_.size(), length).ptr - text_.data();
      if (length == 0 || length > text_.size() - at_) return stop();
    }
    accept('_');
    at_ = std::min(at_ + length, text_.size());
    size_ += length;
  }

  void back_reference(void (Measure::*part)()) {
    const size_t target = base62();
    if (target >= at_) return stop();
    const size_t after = std::exchange(at_, target);
    nested(part);
    at_ = after;
  }

  void nested(void (Measure::*part)()) {
    if (++depth_ > kMaxDepth) stop();
    if (!is_stopped()) (this->*part)();
    depth_--;
  }

  void item() { nested(&Measure::path_or_type); }

  void constant() {
    const char tag = take();
    if (tag == 'B') return back_reference(&Measure::constant);
    while (tag != 'p' && !is_stopped() && take() != '_') continue;
  }

  void arguments() {
    while (!accept('E')) accept('K') ? constant() : accept('L') ? static_cast<void>(base62()) : item();
  }

  void binder() {
    if (accept('G')) size_ += std::min(base62(), kMaxNameSize);
  }

  void signature() {
    binder();
    accept('U');
    if (accept('K') && !accept('C')) identifier();
    arguments();
    item();
  }

  void trait_bounds() {
    binder();
    while (!accept('E')) {
      if (accept('p')) identifier();
      item();
    }
    skip_number_after('L');
  }

  void path_or_type() {
    const char tag = take();
    const auto is_one_of = [tag](std::string_view tags) { return tags.find(tag) != std::string_view::npos; };
    if (tag == 'B') return back_reference(&Measure::path_or_type);
    if (tag == 'F') return signature();
    if (tag == 'D') return trait_bounds();
    // The parts that the other tags have, in their order.
    if (tag == 'N') take();
    if (is_one_of("RQ")) skip_number_after('L');
    if (is_one_of("MX")) skip_number_after('s');
    if (is_one_of("NIMXYASRQPO")) item();
    if (is_one_of("MXY")) item();
    if (tag == 'X') item();
    if (tag == 'A') constant();
    if (is_one_of("IT")) arguments();
    if (is_one_of("CN")) skip_number_after('s');
    if (is_one_of("CN")) identifier();
  }

  std::string_view text_;
  size_t at_ = 0;
  size_t size_ = 0;
  int depth_ = 0;
};

}  // namespace

// Rust's legacy symbols look like C++ ones: _ZN, parts that each start with their length, a hash as the last, and E.
std::optional<std::string> demangle_legacy_rust(std::string_view symbol) {
  if (!symbol.starts_with("_ZN") || symbol.find("17h") == std::string_view::npos) return std::nullopt;
  symbol.remove_prefix(3);
  std::vector<std::string_view> parts;
  while (!symbol.starts_with('E')) {
    size_t length = 0;
    symbol.remove_prefix(std::from_chars(symbol.data(), symbol.data() + symbol.size(), length).ptr - symbol.data());
    if (length == 0 || length > symbol.size()) return std::nullopt;
    parts.push_back(symbol.substr(0, length));
    symbol.remove_prefix(length);
  }
  const std::string_view suffix = symbol.substr(1);
  if (parts.size() < 2 || !is_rust_hash(parts.back()) || (!suffix.empty() && suffix[0] != '.')) return std::nullopt;
  parts.pop_back();
  std::string name;
  for (const std::string_view part : parts) append_rust_part(name.empty() ? name : name += "::", part);
  return suffix.empty() ? name : name + " (" + std::string(suffix) + ")";
}

std::optional<std::string> demangle_rust(std::string_view symbol) {
  if (!symbol.starts_with("_R") || !Measure(symbol.substr(2)).fits()) return std::nullopt;
  const MallocText text(llvm::rustDemangle(symbol), &std::free);
  return text ? std::optional<std::string>(text.get()) : std::nullopt;
}

}  // namespace tally::mangling
