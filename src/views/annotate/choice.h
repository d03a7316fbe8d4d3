// Which functions to annotate.
#pragma once

#include <set>
#include <string>
#include <vector>

#include "binary/symbols/binary.h"
#include "profile/model/profile.h"

namespace tally::annotate {

struct Choice {
  std::string module;                  // a glob, or empty for all
  std::vector<std::string> functions;  // globs, or none for all
  std::string metric;                  // by which functions are the hottest
  u64 top = 0;                         // at most so many; 0 for no limit
};

struct Chosen {
  ModuleId module = kNoModule;
  Function function;
  u64 weight = 0;                 // in the chosen metric
  std::set<std::string> inlined;  // the inlined functions for whose sake it was chosen
};

struct Selection {
  std::vector<Chosen> functions;  // the hottest first
  size_t left_out = 0;            // by `top`
};

// A glob that matches an inlined function chooses the functions in which that ran. One that matches nothing that ran is
// tried on the program's other functions. Fails if that finds nothing either.
Selection choose_functions(const Profile& profile, symbols::Binaries& binaries, const Choice& choice);

// A profile in which nothing ran, which lists every function of an ELF file.
Profile profile_of_binary(const std::string& path, const symbols::SearchOptions& search);

// Points the module that the file was recorded as at `path`, and returns it. Fails if there is none.
const Module& bind_binary(Profile& profile, const std::string& path);

}  // namespace tally::annotate
