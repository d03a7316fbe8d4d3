#pragma once

#include <span>
#include <string_view>

#include "views/exports/request.h"

namespace tally::exports {

enum class Modules : u8 {
  all,          // unless --module chooses some
  own_program,  // likewise; the writer makes the choice itself, and tells what its file leaves out
  always_all,
};

struct Format {
  std::string_view name;
  std::string_view read_by;
  Modules modules;
  void (*write)(const Request&);
  bool is_folder = false;
};

std::span<const Format> formats();

// Writes `path`, then tells the user what the export lacks.
void export_profile(const Profile& profile, std::string_view format, const Options& options, const std::string& path);

}  // namespace tally::exports
