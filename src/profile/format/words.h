// The words of a line of the text form. Blanks separate them, and `#` at the start of a word begins a comment.
// A word in double quotes can hold anything, with the escapes \\, \" and \xNN.
#pragma once

#include <string>
#include <string_view>

#include "base/support/integers.h"

namespace tally::format {

constexpr std::string_view kByteOrderMark = "\xef\xbb\xbf";

// Fails if the mark is not that of UTF-8. `name` is for the error.
std::string_view skip_byte_order_mark(std::string_view text, std::string_view name);

// Takes the next line off `text`. It may end in LF, CRLF or CR.
std::string_view take_line(std::string_view& text);

// `text` as one word, in quotes only if it needs them.
std::string to_word(std::string_view text);
std::string to_quoted_word(std::string_view text);

// Errors name what was expected; the caller adds the file and line.
class WordReader {
 public:
  explicit WordReader(std::string_view line) : rest_(line) { skip_blanks(); }

  bool at_end() const { return rest_.empty(); }

  // A word that cannot be in quotes.
  std::string_view bare(std::string_view what);
  std::string text(std::string_view what);
  u64 number(std::string_view what);

  // Takes the next word if it is `keyword`.
  bool accept(std::string_view keyword);
  void expect_end();

 private:
  void skip_blanks();
  std::string_view peek() const;
  std::string quoted();

  std::string_view rest_;
};

u64 parse_address(std::string_view word);

// A word to show in an error, cut to a readable length.
std::string excerpt(std::string_view word);

}  // namespace tally::format
