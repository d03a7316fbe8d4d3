// Listings as plain text.
#pragma once

#include <string>

#include "binary/symbols/source_files.h"
#include "views/annotate/choice.h"
#include "views/annotate/exceptions.h"
#include "views/annotate/instrumented.h"
#include "views/annotate/listing.h"

namespace tally::annotate {

struct TextOptions {
  disasm::Syntax syntax = disasm::Syntax::intel;
  std::string metric;  // which the shares are of
  bool source_only = false;
  bool unwind = false;
  Explain explain;  // if set, tally's generated code is shown in place of the original
};

class TextAnnotator {
 public:
  TextAnnotator(const Profile& profile, symbols::Binaries& binaries, const std::vector<Chosen>& functions,
                const TextOptions& options);

  // `chosen` is one of `functions`. The text is safe on a terminal.
  std::string annotate(const Chosen& chosen);

  // For the user: how to get the source that was missing.
  std::vector<std::string> advice() const;

 private:
  std::string source_table(const Listing& listing);

  const Profile& profile_;
  symbols::Binaries& binaries_;
  TextOptions options_;
  u64 total_;
  Lister lister_;
  symbols::SourceFiles sources_;
  ExceptionTables exception_tables_;
  std::optional<InstrumentedCode> instrumented_;
};

}  // namespace tally::annotate
