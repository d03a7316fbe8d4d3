// What a recorded process and the recorder say to each other, over a Unix socket with no name in the file system.
//
// A process connects only while it asks, so the program never sees a descriptor of tally's. To start a program it
// keeps the connection open across exec, and spells its number in the path that it gives to the kernel. So nothing
// travels in the environment.
#pragma once

#include "native/abi/module.h"

namespace tally::abi {

constexpr u32 kMaxPath = 4096;

struct RecorderAddress {
  char name[32];  // abstract
  u64 secret;     // anyone can find the name
};

// What a new program must look as if it had been started with.
struct Launch {
  u64 signal_mask;
  char name[kMaxPath];  // the path that was given to exec
};

struct Request {
  enum Kind : u32 {
    library,      // with the file; the answer has the rewritten one
    program,      // with the file; the answer's path is what to exec
    started,      // the answer has the region
    not_started,  // the rewritten program could not be run, so `launch.name` runs natively
  };

  u64 secret;
  Kind kind;
  Launch launch;
};

struct Answer {
  u32 is_rewritten;
  u32 outer_pid;
  RecorderAddress recorder;
  char path[kMaxPath];  // for `started` and `library`: the real path of the original
  char interpreter[kMaxPath];
  Launch launch;
};

// The prefix of an exec path: "//" for each zero bit of the connection's number, and "/." for each one.
constexpr u32 kPrefixBits = 24;
constexpr u32 kPrefixLength = 2 * kPrefixBits;

// Returns the prefix's length. Slashes pad it until the whole path has room for the name that will replace it.
inline u64 write_prefix(u32 descriptor, u64 path_length, u64 name_length, char* prefix) {
  u64 length = 0;
  for (u32 bit = 0; bit < kPrefixBits; bit++) {
    prefix[length++] = '/';
    prefix[length++] = (descriptor >> bit & 1) != 0 ? '.' : '/';
  }
  while (length + path_length < name_length) prefix[length++] = '/';
  return length;
}

// Negative if the path has no such prefix.
inline int spelled_descriptor(const char* path) {
  int descriptor = 0;
  for (u32 bit = 0; bit < kPrefixBits; bit++, path += 2) {
    if (path[0] != '/' || (path[1] != '/' && path[1] != '.')) return -1;
    descriptor |= (path[1] == '.' ? 1 : 0) << bit;
  }
  return descriptor;
}

// The first line of a script, as Linux reads it.
struct Shebang {
  static constexpr u32 kSize = 256;
  static constexpr u32 kMaxNesting = 4;

  char line[kSize + 1];  // the file's first bytes, then zeros
  const char* interpreter;
  const char* argument;  // or null

  // Cuts `line` into its words. False if the file is no script.
  bool parse() {
    const auto is_blank = [](char c) { return c == ' ' || c == '\t'; };
    if (line[0] != '#' || line[1] != '!') return false;
    char* const limit = line + kSize - 1;
    char* end = line + 2;
    while (end < limit && *end != '\n' && *end != '\0') end++;
    const bool is_cut = end == limit && *end != '\n';
    char* const whole_end = end;
    while (is_blank(end[-1])) end--;
    *end = '\0';
    char* at = line + 2;
    while (is_blank(*at)) at++;
    interpreter = at;
    while (*at != '\0' && !is_blank(*at)) at++;
    if (at == interpreter || (is_cut && at == whole_end)) return false;
    while (is_blank(*at)) *at++ = '\0';
    argument = *at != '\0' ? at : nullptr;
    return true;
  }
};

}  // namespace tally::abi
