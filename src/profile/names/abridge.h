// Shorter forms of a demangled name.
#pragma once

#include <string>
#include <string_view>

namespace tally {

// What follows the name of a function that ran only inlined.
constexpr std::string_view kInlinedMark = " (inlined)";

// Of UTF-8.
inline bool starts_character(char c) { return (c & 0xc0) != 0x80; }
size_t characters_in(std::string_view text);

// Puts `mark` in place of each outermost pair of `open` and `close`, and all between them. Operators' own signs stay.
std::string replace_brackets(std::string_view name, char open, char close, std::string_view mark);

// Leaves out, until the name has at most `width` characters: template arguments, parameters, the return type, and then
// outer scopes. The result may still be too long. Indentation and a suffix such as "+0x10" stay.
std::string abridge(std::string name, size_t width);

}  // namespace tally
