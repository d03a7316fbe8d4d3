#pragma once

#include <array>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>
#include <unordered_set>
#include <vector>

#include "binary/symbols/debug_info.h"

namespace tally::symbols {

// It has no lines if the file is missing, or if it is not the text that was compiled.
struct SourceText {
  std::string content;
  std::vector<std::string_view> lines;
  u64 line_count = 0;  // an archive gives this even for a file whose text it leaves out
  std::array<u8, 16> md5{};

  // Empty past the end. Lines count from 1.
  std::string_view line(u32 number) const { return number - 1 < lines.size() ? lines[number - 1] : std::string_view(); }
};

// Finds the text that was compiled, and reads each file once.
class SourceFiles {
 public:
  enum class Need : u8 {
    text,         // from disk, an archive or debuginfod
    line_counts,  // never from debuginfod, and an archive need not hold the text
    nothing,      // every text is empty
  };

  explicit SourceFiles(Need need = Need::text) : need_(need) {}

  // `file` may be null.
  const SourceText& read(const SourceFile* file);

  // Whether a file that was read was changed after the build. Its lines may have moved, though nothing shows that.
  bool is_newer(const SourceFile& file) const { return newer_.paths.contains(file.path); }
  // Whether a file was found, but with another text than the one that was compiled.
  bool has_rejected_text() const { return different_.first != nullptr; }
  // How many different files have given their text.
  size_t count() const { return used_.size(); }

  // For the user: what to do about files that were missing, different or newer.
  std::vector<std::string> advice() const;

 private:
  // Views ask for the hottest code first, so the first file stands for the others in a message.
  struct FileList {
    std::unordered_set<std::string_view> paths;
    const SourceFile* first = nullptr;

    void add(const SourceFile& file);
    std::string names() const;
  };

  const SourceText& find(const SourceFile& file);
  const SourceText& read_from_disk(const std::string& path);

  Need need_;
  std::unordered_map<const SourceFile*, const SourceText*> found_;
  std::map<std::string, SourceText> on_disk_;   // by path
  std::map<std::string, SourceText> archived_;  // by hash, or by path if there is no text
  std::unordered_set<const SourceText*> used_;
  FileList missing_;
  FileList different_;
  FileList newer_;
};

// Without their LF or CRLF.
std::vector<std::string_view> split_lines(std::string_view text);

// A source line that is safe to show: tabs become spaces, and a very long line is cut.
std::string displayed_line(std::string_view line);

}  // namespace tally::symbols
