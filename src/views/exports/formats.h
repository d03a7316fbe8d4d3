#pragma once

#include <span>
#include <string_view>

#include "views/exports/writers.h"

namespace tally::exports {

enum class Modules : u8 {
  all,          // unless --module chooses some
  own_program,  // unless --module chooses others; the writer does that itself, and says what it leaves out
  always_all,
};

// What a format can make of a profile.
enum class Needs : u8 {
  functions,     // it takes --metric, and totals for whole functions will do
  timeline,      // it shows time only
  instructions,  // it needs the count of each instruction, and shows nothing else
};

// What a format does with inlined functions.
enum class Inlines : u8 { on_request, always, never };

struct Format {
  std::string_view name;
  std::string_view read_by;
  Modules modules;
  Needs needs;
  Inlines inlines;
  void (*write)(const Request&);
  bool is_folder = false;
};

std::span<const Format> formats();

// Names the profile's functions, and adds the inlined ones if they are asked for. It comes before `threads` are chosen.
void prepare_functions(Profile& profile, std::string_view format, const Options& options,
                       const std::vector<std::string>& threads);

// Writes `path`, then tells the user what the export lacks.
void export_profile(const Profile& profile, std::string_view format, const Options& options, const std::string& path);

}  // namespace tally::exports
