// The two things that the plugin does to a translation unit. Both throw Error.
#pragma once

#include <string>

namespace llvm {
class Module;
}

namespace tally::llvm_plugin {

// Adds counters to every function, and an initialiser that registers them with the runtime.
void count_blocks(llvm::Module& module);

// Sets entry counts, branch weights, call targets and the profile summary from the profile at `path`.
void use_profile(llvm::Module& module, const std::string& path);

}  // namespace tally::llvm_plugin
