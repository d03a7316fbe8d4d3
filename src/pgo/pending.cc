#include "pgo/exports.h"
#include "pgo/ir_listing.h"
#include "support/error.h"

namespace tally::pgo {

void export_bolt(const Profile&, const ExportOptions&, OutputFile&) { fail("the bolt export is not built yet"); }
void export_llvm(const Profile&, const ExportOptions&, OutputFile&) { fail("the llvm export is not built yet"); }
void export_gcc(const Profile&, const ExportOptions&, OutputFile&) { fail("the gcc export is not built yet"); }
void export_order(const Profile&, const ExportOptions&, OutputFile&) { fail("the order export is not built yet"); }
std::string list_ir_function(const Module&, const Function&) { fail("listing IR blocks is not built yet"); }

}  // namespace tally::pgo
