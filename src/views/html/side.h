// One of the page's profiles: the only one, or the old or the new one.
#pragma once

#include <optional>
#include <string>
#include <utility>

#include "views/html/code_collector.h"
#include "views/html/function_list.h"
#include "views/html/inlined_code.h"
#include "views/html/page.h"
#include "views/html/parts.h"

namespace tally::html {

class Side {
 public:
  // The arguments must outlive this.
  Side(diff::NamedProfile& run, const Options& options);

  const std::string& file() const { return run_.file; }
  // It has the counts of single instructions, unless a thread was chosen.
  const Profile& recorded() const { return run_.profile; }
  // Nothing but file() may be used afterwards.
  Profile take_recorded() { return std::move(run_.profile); }
  // What tables and graphs show: the same, or with --inlines, a form that has the inlined functions.
  Profile& shown() { return with_inlined_ ? *with_inlined_ : run_.profile; }

  const FunctionList& functions() const { return *functions_; }
  symbols::Binaries& binaries() { return binaries_; }
  CodeCollector& code() { return *code_; }

  // By the index of an inlined function, rows of [host, instructions, address of the hottest].
  Json host_data() const;

  // Adds the functions that a glob of --function means to those whose code is wanted. False if there are none.
  bool ask_for(const std::string& glob);

  // The shown form of a thread or a process, and of a region that was cut out of recorded().
  Profile shown_threads(const Part& part);
  Profile shown_region(const Profile& region);

 private:
  diff::NamedProfile& run_;
  symbols::Binaries binaries_;
  std::optional<InlinedCode> inlined_;
  std::optional<Profile> with_inlined_;
  Hosts hosts_;
  std::optional<FunctionList> functions_;
  std::optional<CodeCollector> code_;
};

}  // namespace tally::html
