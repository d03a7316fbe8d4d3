// What a recorded process and the recorder say to each other. docs/protocol.md has the states, and who owns what.
//
// A process connects to the recorder's socket only while it asks, so the program normally sees no descriptor of
// tally's, and nothing travels in the environment.
#pragma once

#include "native/abi/counter_file.h"

namespace tally::abi {

// Every rewritten file has this in its path.
constexpr char kCacheSubfolder[] = "/rewritten/";

struct RecorderAddress {
  char name[32];  // of an abstract socket
  u64 secret;     // anyone can find the name
};

// What a process needs of its modules' code, beyond what the recording's options ask for.
enum Wish : u32 {
  kOriginalReturns = 1 << 0,  // something in it walks the stack
  kClock = 1 << 1,            // something in it marks regions
  kForeignLibc = 1 << 2,      // its C library runs as it is
};

// What a program's client requests, or `tally control`, ask of a recording.
enum class Step : u8 {
  start,
  stop,
  zero,
  dump,    // the recorder writes what has been counted, and zeroes it; the request's path is a name for it
  read,    // the answer has the profile so far
  list,    // the answer has a line of text for each process
  finish,  // under the stand-in for valgrind: the process is about to end
};

struct Request {
  enum Kind : u32 {
    program,      // with the program and its loader; the answer has both rewritten, and then a counter file
    not_started,  // the program `name` runs natively, since it cannot be read or its rewritten file cannot be run
    library,      // with the library; the answer has it rewritten
    forked,       // the answer has a new counter file
    own_file,     // the answer has the asking process's counter file, which it will keep open
    original,     // with a rewritten file; the answer has the file that it was made from
    connection,   // with one end of a new connection, if anything; there is no answer
    own_step,     // a step that a recorded process asks for
    control,      // a step from outside, which needs the recording's own user in place of the secret
  };
  enum Obstacle : u8 { unreadable, sandbox, refused_by_kernel };

  u64 secret;
  Kind kind;
  u64 serial;  // of the asking process's counter file
  u32 wishes;
  bool can_start_again;  // none of the program's own code has run yet
  bool keeps_wishes;     // the new program is the same one, starting again
  Obstacle obstacle;     // why a program is not started
  bool shares_file;      // the new program will count in the asking process's file
  Step step;
  bool is_for_stand_in;  // other recordings pass it over
  u32 process;           // that a control request means; 0 for all
  // The path by which the file was asked for follows.
};

// A file as the program should see it.
struct Original {
  u64 device;
  u64 inode;
  char path[kMaxPath];  // the real one, as the recorder sees it
};

struct Answer {
  enum Verdict : u32 {
    as_it_is,
    rewritten,
    start_again,  // with `wishes`
    done,         // these two are for steps
    refused,      // the first path holds the reason
  };

  Verdict verdict;
  u32 wishes;
  bool has_loader;
  u32 root_length;  // of the part of the paths that lies outside the process's root folder
  Original originals[2];
};

constexpr u32 kMaxFiles = 3;  // that go with one message

// The way to the recorder for a process whose sandbox forbids sockets. It lies in the counter file, where the recorder
// looks for it now and then. Files go to the recorder as descriptor numbers, and come back as paths.
struct Mailbox {
  enum State : u32 { empty, claimed, asked, answered };

  State state;
  u32 pid;
  i32 files[kMaxFiles];
  u64 inodes[kMaxFiles];
  Request request;
  char name[kMaxPath];
  Answer answer;
  char paths[kMaxFiles][kMaxPath];
};

// What a program tells the one that replaces it. The new one is started from an open descriptor, whose number it finds
// in AT_EXECFN and whose position in the file is the number of the counter file's descriptor.
struct Launch {
  RecorderAddress recorder;
  u64 signal_mask;
  u64 random_seed;  // under --repeatable
  u32 wishes;
  u32 root_length;
  i32 loader;           // a descriptor, or -1
  i32 kept_socket;      // likewise
  bool keeps_file;      // the counter file's descriptor stays open
  u32 filter_size;      // in bytes; the seccomp filters follow
  char name[kMaxPath];  // the path that was given to exec
  Original originals[2];
};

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
