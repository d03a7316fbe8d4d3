// The entry point of the LLVM pass plugin.
//
// Both modes run at one place in the pipeline, so they see the same graphs: after the first clean-up of the front end's
// IR, which also turns __builtin_expect into weights that real counts then replace, and before any inlining.
#include <llvm/Analysis/ProfileSummaryInfo.h>
#include <llvm/IR/Module.h>
#include <llvm/Passes/PassBuilder.h>
#include <llvm/Passes/PassPlugin.h>
#include <llvm/Support/CommandLine.h>
#include <llvm/Transforms/Instrumentation/PGOInstrumentation.h>

#include "base/support/text.h"
#include "compiler/plugin/modes.h"

namespace tally::llvm_plugin {
namespace {

// LLVM gives a plugin its options in no other way.
llvm::cl::opt<std::string> profile_path("tally-use", llvm::cl::value_desc("file"),
                                        llvm::cl::desc("Optimise with this tally profile instead of counting"));

bool is_use_mode() { return profile_path.getNumOccurrences() > 0; }

struct TallyPass : llvm::PassInfoMixin<TallyPass> {
  static bool isRequired() { return true; }

  static llvm::PreservedAnalyses run(llvm::Module& module, llvm::ModuleAnalysisManager& analyses) {
    // Bitcode may pass through a pipeline again, as it does in link-time optimisation.
    constexpr const char* kDone = "tally.done";
    if (module.getNamedMetadata(kDone) != nullptr) return llvm::PreservedAnalyses::all();
    module.getOrInsertNamedMetadata(kDone);
    try {
      if (!is_use_mode()) {
        count_blocks(module);
      } else {
        use_profile(module, profile_path);
        analyses.getResult<llvm::ProfileSummaryAnalysis>(module).refresh();
      }
    } catch (const std::exception& error) {
      module.getContext().emitError("tally: " + printable(error.what()));
    }
    return llvm::PreservedAnalyses::none();
  }
};

void register_pass(llvm::PassBuilder& builder) {
  builder.registerPipelineEarlySimplificationEPCallback(
      [](llvm::ModulePassManager& passes, llvm::OptimizationLevel level) {
        passes.addPass(TallyPass());
        // The pipeline has this pass only when clang itself reads a profile.
        if (is_use_mode() && level != llvm::OptimizationLevel::O0) passes.addPass(llvm::PGOIndirectCallPromotion());
      });
}

}  // namespace
}  // namespace tally::llvm_plugin

extern "C" [[gnu::visibility("default")]] llvm::PassPluginLibraryInfo llvmGetPassPluginInfo() {
  return {LLVM_PLUGIN_API_VERSION, "tally", TALLY_VERSION, tally::llvm_plugin::register_pass};
}
