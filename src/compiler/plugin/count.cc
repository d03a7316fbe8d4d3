// Count mode: adds counters to the IR.
//
// Each block increments the counter of the edge by which it was entered, which a phi chooses:
//
//   block 3:  %counter = phi [&counters[7], block 1], [&counters[8], block 2]
//             increment %counter
//
// That counts every edge and every block with one increment for each block. It also splits no edge, which the edges of
// `invoke`, `indirectbr` and `asm goto` would not allow.
//
// A locked increment is many times slower than a plain one, so the lock prefix is jumped over while glibc's flag says
// that there is one thread. `_Fork` and `clone` leave that flag set and run no fork handler, so their children would
// race on the parent's counters. The flag is therefore cleared before each such call. A call in code that is not
// counted cannot be foreseen, so its child marks the counters as not exact when it enters counted code.
#include <llvm/ADT/SetVector.h>
#include <llvm/ADT/SmallString.h>
#include <llvm/ADT/StringMap.h>
#include <llvm/Bitcode/BitcodeReader.h>
#include <llvm/IR/DebugInfoMetadata.h>
#include <llvm/IR/IRBuilder.h>
#include <llvm/IR/InlineAsm.h>
#include <llvm/IR/IntrinsicInst.h>
#include <llvm/IR/Module.h>
#include <llvm/Linker/Linker.h>
#include <llvm/Support/Path.h>
#include <llvm/TargetParser/Triple.h>
#include <llvm/Transforms/Utils/ModuleUtils.h>

#include <sys/syscall.h>

#include <array>
#include <bit>

#include "base/support/error.h"
#include "compiler/ir/record.h"
#include "compiler/ir/unit.h"
#include "compiler/plugin/graph.h"
#include "compiler/plugin/modes.h"

asm(".pushsection .rodata\n"
    ".balign 4\n"
    "tally_runtime_start: .incbin \"" TALLY_RUNTIME_BITCODE
    "\"\n"
    "tally_runtime_end:\n"
    ".popsection");
extern "C" [[gnu::visibility("hidden")]] const char tally_runtime_start[], tally_runtime_end[];

namespace tally::llvm_plugin {
namespace {

constexpr u64 kLeastCallSlots = 1024;
constexpr u64 kSlotsPerCall = 8;

// Where the counters of one block go, in the order of ir::BlockShape.
struct BlockPlan {
  llvm::BasicBlock* block = nullptr;
  llvm::SmallSetVector<llvm::BasicBlock*, 2> predecessors;
  std::vector<llvm::Instruction*> later_segments;
  std::vector<llvm::CallBase*> indirect_calls;
  std::vector<llvm::CallBase*> clones;
  std::vector<llvm::CallBase*> calls_out;  // to code outside the translation unit
  std::vector<llvm::CallBase*> endings;    // calls that end the process and run no exit handler
};

using FunctionPlan = std::vector<BlockPlan>;

// Markers for the debugger and the optimiser do nothing when they run.
bool is_counted(const llvm::Instruction& instruction) {
  return !instruction.isDebugOrPseudoInst() && !instruction.isLifetimeStartOrEnd();
}

// Whether the next instruction may run more or less often than this one: a callee may exit, throw, fork or be returned
// to by longjmp.
bool ends_segment(const llvm::Instruction& instruction) {
  const auto* call = llvm::dyn_cast<llvm::CallInst>(&instruction);
  if (call == nullptr || call->isMustTailCall()) return false;  // nothing may stand between that and its return
  if (call->canReturnTwice() || call->doesNotReturn()) return true;
  return !llvm::isa<llvm::IntrinsicInst>(call) && !(call->willReturn() && call->doesNotThrow());
}

// Whether the call may start a process or thread without running libc's fork handlers or clearing its flag.
bool may_clone(const llvm::CallBase& call) {
  const llvm::Value* callee = call.getCalledOperand();
  if (const auto* code = llvm::dyn_cast<llvm::InlineAsm>(callee)) {
    return llvm::StringRef(code->getAsmString()).contains("syscall");
  }
  const llvm::StringRef name = callee->getName();
  if (name != "syscall" || call.arg_empty()) return name == "_Fork" || name == "clone" || name == "__clone";
  const auto* number = llvm::dyn_cast<llvm::ConstantInt>(call.getArgOperand(0));
  return number == nullptr || number->equalsInt(SYS_fork) || number->equalsInt(SYS_clone) ||
         number->equalsInt(SYS_clone3);
}

bool is_exit(const llvm::CallBase& call) {
  const llvm::StringRef name = call.getCalledOperand()->getName();
  return (name == "_exit" || name == "_Exit" || name == "quick_exit") && call.arg_size() == 1 &&
         call.getArgOperand(0)->getType()->isIntegerTy(32);
}

bool is_exec(const llvm::CallBase& call) {
  constexpr std::array kNames{"execl",    "execle", "execlp",  "execv",  "execve",
                              "execveat", "execvp", "execvpe", "fexecve"};
  return llvm::is_contained(kNames, call.getCalledOperand()->getName()) && !call.isMustTailCall();
}

llvm::BasicBlock::iterator after(llvm::CallBase& call) {
  return call.isTerminator() ? call.getSuccessor(0)->getFirstInsertionPt() : ++call.getIterator();
}

// Whether the callee may be uncounted code that forks, so that a child unknown to the runtime returns from this call.
bool calls_out(const llvm::CallBase& call) {
  const llvm::Function* callee = call.getCalledFunction();
  if (callee != nullptr && (callee->isIntrinsic() || (can_be_counted(*callee) && !callee->isInterposable())))
    return false;
  return !call.isInlineAsm() && !call.isMustTailCall() && !call.doesNotReturn() && !call.onlyReadsMemory();
}

class Describer {
 public:
  explicit Describer(const llvm::Module& module) : unit_{.source = module.getSourceFileName()} {}

  const ir::Unit& unit() const { return unit_; }

  void leave_out(const llvm::Function& function) { unit_.left_out.push_back(symbol_of(function)); }

  FunctionPlan add(llvm::Function& function) {
    const BlockIds ids = number_blocks(function);
    ir::FunctionShape shape{symbol_of(function), function.hasLocalLinkage(), graph_hash(function, ids)};
    FunctionPlan plan(function.size());
    for (llvm::BasicBlock& block : function) {
      plan[ids.lookup(&block)].block = &block;
      for (llvm::BasicBlock* successor : llvm::successors(&block))
        plan[ids.lookup(successor)].predecessors.insert(&block);
    }
    for (BlockPlan& block : plan) shape.blocks.push_back(describe(block, ids));
    unit_.functions.push_back(std::move(shape));
    // All indirect calls of the unit share one table, so a single call can have hundreds of targets.
    if (indirect_calls_ > 0)
      unit_.call_slots = std::bit_ceil(std::max(kLeastCallSlots, indirect_calls_ * kSlotsPerCall));
    return plan;
  }

 private:
  ir::BlockShape describe(BlockPlan& plan, const BlockIds& ids) {
    ir::BlockShape shape{.segments = {0}};
    for (const llvm::BasicBlock* predecessor : plan.predecessors) shape.predecessors.push_back(ids.lookup(predecessor));
    // A coroutine passes the branch at a suspension point twice: when it suspends, and when it resumes.
    shape.always_branches =
        llvm::isa<llvm::BranchInst, llvm::SwitchInst, llvm::IndirectBrInst>(plan.block->getTerminator()) &&
        !plan.block->getParent()->isPresplitCoroutine();
    u32 index = 0;
    for (llvm::Instruction& instruction : *plan.block) {
      if (!is_counted(instruction)) continue;
      if (llvm::CallBase* call = as_indirect_call(instruction)) {
        shape.indirect_calls.push_back(index);
        plan.indirect_calls.push_back(call);
        ++indirect_calls_;
      }
      if (auto* call = llvm::dyn_cast<llvm::CallBase>(&instruction)) {
        if (may_clone(*call)) plan.clones.push_back(call);
        if (calls_out(*call)) plan.calls_out.push_back(call);
        if (is_exit(*call) || is_exec(*call)) plan.endings.push_back(call);
      }
      note_line(shape.lines, index++, instruction.getDebugLoc().get());
      ++shape.segments.back();
      if (!ends_segment(instruction)) continue;
      shape.segments.push_back(0);
      plan.later_segments.push_back(instruction.getNextNode());
    }
    return shape;
  }

  void note_line(std::vector<ir::LineChange>& lines, u32 index, const llvm::DILocation* location) {
    if (location == nullptr || location->getLine() == 0) return;
    const ir::LineChange change{lines.empty() ? 0 : index, file_index(*location), location->getLine()};
    if (lines.empty() || lines.back().file != change.file || lines.back().line != change.line) lines.push_back(change);
  }

  u32 file_index(const llvm::DILocation& location) {
    llvm::SmallString<256> path;
    if (!llvm::sys::path::is_absolute(location.getFilename())) path = location.getDirectory();
    llvm::sys::path::append(path, location.getFilename());
    llvm::sys::path::remove_dots(path);
    const auto [entry, is_new] = files_.try_emplace(path, unit_.files.size());
    if (is_new) unit_.files.emplace_back(path);
    return entry->second;
  }

  ir::Unit unit_;
  llvm::StringMap<u32> files_;
  u64 indirect_calls_ = 0;
};

llvm::GlobalVariable* add_global(llvm::Module& module, llvm::Constant* value, bool is_constant, const char* name) {
  auto* global = llvm::cast<llvm::GlobalVariable>(module.getOrInsertGlobal(name, value->getType()));
  global->setLinkage(llvm::GlobalValue::InternalLinkage);
  global->setInitializer(value);
  global->setConstant(is_constant);
  llvm::GlobalValue::SanitizerMetadata unchecked;
  unchecked.NoAddress = unchecked.NoHWAddress = true;
  global->setSanitizerMetadata(unchecked);
  return global;
}

class Instrumenter {
 public:
  Instrumenter(llvm::Module& module, const ir::Unit& unit)
      : builder_(module.getContext()), layout_(ir::counter_layout(unit)), call_slots_(unit.call_slots) {
    // The runtime maps the output file over these pages.
    auto* pages = llvm::ArrayType::get(builder_.getInt8Ty(), ir::counters_size(layout_.end));
    counters_ = add_global(module, llvm::Constant::getNullValue(pages), false, "__tally_counters");
    counters_->setAlignment(llvm::Align(ir::kPageSize));

    // With a libc other than glibc the flag is missing, and the lock is always taken.
    single_threaded_ = module.getOrInsertGlobal("__libc_single_threaded", builder_.getInt8Ty());
    auto* flag = llvm::cast<llvm::GlobalVariable>(single_threaded_);
    if (flag->isDeclaration()) flag->setLinkage(llvm::GlobalValue::ExternalWeakLinkage);
    always_zero_ = add_global(module, builder_.getInt8(0), false, "__tally_always_zero");
    fork_marker_ = module.getOrInsertGlobal("__tally_fork_marker_v2", builder_.getInt8Ty());
  }

  llvm::GlobalVariable* counters() const { return counters_; }
  llvm::Value* losses() { return word(layout_.lost_calls); }

  void instrument(const FunctionPlan& plan) {
    llvm::BasicBlock& entry = *plan[0].block;
    remove_purity(*entry.getParent());
    builder_.SetInsertPoint(&entry, entry.getFirstNonPHIOrDbgOrAlloca());
    flag_ = builder_.CreateSelect(builder_.CreateIsNull(single_threaded_), always_zero_, single_threaded_);
    increment(next_counter());
    if (!entry.getParent()->hasLocalLinkage() || entry.getParent()->hasAddressTaken()) check_for_unknown_child();
    store_own_address(*entry.getParent());
    for (const BlockPlan& block : plan) {
      if (!block.predecessors.empty()) count_incoming_edges(block);
      for (llvm::Instruction* segment : block.later_segments) {
        builder_.SetInsertPoint(segment);
        increment(next_counter());
      }
      for (llvm::CallBase* call : block.indirect_calls) count_target(*call);
      for (llvm::CallBase* call : block.endings) record_ending(*call);
    }
    for (const BlockPlan& block : plan) guard_against_children(block);
  }

 private:
  // The optimiser may merge or drop calls of a `pure` or `const` function, which would lose its counts.
  static void remove_purity(llvm::Function& function) {
    function.removeFnAttr(llvm::Attribute::Memory);
    function.removeFnAttr(llvm::Attribute::Speculatable);
    for (llvm::User* user : function.users()) {
      if (auto* call = llvm::dyn_cast<llvm::CallBase>(user)) call->removeFnAttr(llvm::Attribute::Memory);
    }
  }

  llvm::Value* word(u64 index) { return builder_.CreateConstInBoundsGEP1_64(builder_.getInt64Ty(), counters_, index); }
  llvm::Value* next_counter() { return word(used_++); }

  // The reader needs each function's address to name the targets of indirect calls. The function stores it when it
  // runs, because a static table of addresses would keep the linker from dropping dead code.
  void store_own_address(llvm::Function& function) {
    llvm::Value* place = word(layout_.addresses + functions_++);
    if (function.hasAvailableExternallyLinkage() || (function.hasLocalLinkage() && !function.hasAddressTaken())) return;
    builder_.CreateStore(&function, place, /*isVolatile=*/true)->setAtomic(llvm::AtomicOrdering::Unordered);
  }

  void count_target(llvm::CallBase& call) {
    builder_.SetInsertPoint(&call);
    const llvm::FunctionCallee count =
        call.getModule()->getOrInsertFunction("__tally_call_v2", builder_.getVoidTy(), builder_.getPtrTy(),
                                              builder_.getInt64Ty(), builder_.getInt64Ty(), builder_.getPtrTy());
    builder_.CreateCall(
        count, {losses(), builder_.getInt64(call_slots_), builder_.getInt64(sites_++), call.getCalledOperand()});
  }

  void record_ending(llvm::CallBase& call) {
    llvm::Module& module = *call.getModule();
    builder_.SetInsertPoint(&call);
    if (is_exit(call)) {
      builder_.CreateCall(module.getOrInsertFunction("__tally_exit_v2", builder_.getVoidTy(), builder_.getInt32Ty()),
                          call.getArgOperand(0));
      return;
    }
    builder_.CreateCall(module.getOrInsertFunction("__tally_exec_v2", builder_.getVoidTy()));
    builder_.SetInsertPoint(after(call));
    builder_.CreateCall(module.getOrInsertFunction("__tally_exec_failed_v2", builder_.getVoidTy()));
  }

  void guard_against_children(const BlockPlan& plan) {
    for (llvm::CallBase* call : plan.clones) {
      builder_.SetInsertPoint(call);
      builder_.CreateStore(builder_.getInt8(0), flag_, /*isVolatile=*/true);
    }
    for (llvm::CallBase* call : plan.calls_out) {
      builder_.SetInsertPoint(after(*call));
      check_for_unknown_child();
    }
  }

  void check_for_unknown_child() {
    static_assert(ir::kSharedWithChild == u64{1} << 63);
    emit("cmpb $$0, $2; jne 1f; cmpb $$0, $1; je 1f; lock btsq $$63, $0; 1:", {losses(), flag_, fork_marker_});
  }

  void count_incoming_edges(const BlockPlan& plan) {
    llvm::SmallDenseMap<llvm::BasicBlock*, llvm::Value*> counters;
    for (llvm::BasicBlock* predecessor : plan.predecessors) counters[predecessor] = next_counter();
    llvm::Value* counter = counters.begin()->second;
    if (counters.size() > 1) {
      builder_.SetInsertPoint(plan.block, plan.block->begin());
      llvm::PHINode* choice = builder_.CreatePHI(builder_.getPtrTy(), counters.size());
      for (llvm::BasicBlock* from : llvm::predecessors(plan.block)) choice->addIncoming(counters[from], from);
      counter = choice;
    }
    builder_.SetInsertPoint(plan.block, plan.block->getFirstInsertionPt());
    increment(counter);
  }

  void increment(llvm::Value* counter) { emit("cmpb $$0, $1; jne 1f; lock; 1: incq $0", {counter, flag_}); }

  // Emits inline assembly. It writes the 64-bit word at the first operand, and reads one byte at each of the others.
  void emit(const char* code, llvm::ArrayRef<llvm::Value*> operands) {
    std::string constraints = "=*m";
    for (size_t i = 1; i < operands.size(); ++i) constraints += ",*m";
    const llvm::SmallVector<llvm::Type*> pointers(operands.size(), builder_.getPtrTy());
    auto* type = llvm::FunctionType::get(builder_.getVoidTy(), pointers, false);
    llvm::CallInst* call =
        builder_.CreateCall(llvm::InlineAsm::get(type, code, constraints + ",~{flags}", true), operands);
    for (size_t i = 0; i < operands.size(); ++i) {
      llvm::Type* element = i == 0 ? builder_.getInt64Ty() : builder_.getInt8Ty();
      call->addParamAttr(i, llvm::Attribute::get(call->getContext(), llvm::Attribute::ElementType, element));
    }
    call->setDoesNotThrow();
  }

  llvm::IRBuilder<> builder_;
  ir::CounterLayout layout_;
  u64 call_slots_;
  llvm::GlobalVariable* counters_;
  llvm::Constant* single_threaded_;
  llvm::Constant* always_zero_;
  llvm::Constant* fork_marker_;
  llvm::Value* flag_ = nullptr;  // of the current function
  u64 used_ = 0;
  u64 functions_ = 0;
  u64 sites_ = 0;
};

void add_initialiser(llvm::Module& module, const ir::Unit& unit, llvm::Constant* counters, llvm::Value* losses) {
  llvm::LLVMContext& context = module.getContext();
  llvm::IRBuilder<> builder(context);
  const std::vector<u8> description = ir::encode_unit(unit);
  llvm::Constant* registration = llvm::ConstantStruct::getAnon(  // an ir::Registration
      {llvm::ConstantPointerNull::get(builder.getPtrTy()), counters,
       add_global(module, llvm::ConstantDataArray::get(context, description), true, "__tally_description"),
       builder.getInt64(hash64(description)), builder.getInt32(description.size()),
       builder.getInt32(ir::counter_layout(unit).end)});

  auto* initialiser =
      llvm::Function::createWithDefaultAttr(llvm::FunctionType::get(builder.getVoidTy(), false),
                                            llvm::GlobalValue::InternalLinkage, 0, "__tally_init", &module);
  builder.SetInsertPoint(llvm::BasicBlock::Create(context, "", initialiser));
  builder.CreateCall(module.getOrInsertFunction("__tally_watch_children_v2", builder.getVoidTy(), builder.getPtrTy()),
                     losses);
  builder.CreateCall(module.getOrInsertFunction("__tally_register_v2", builder.getVoidTy(), builder.getPtrTy()),
                     add_global(module, registration, false, "__tally_registration"));
  builder.CreateRetVoid();
  // Before the program's own initialisers, which may fork or start threads, but after those of the sanitizers.
  constexpr int kPriority = 50;
  llvm::appendToGlobalCtors(module, initialiser, kPriority);
}

void link_runtime(llvm::Module& module) {
  const llvm::StringRef bitcode(tally_runtime_start, tally_runtime_end - tally_runtime_start);
  auto runtime = llvm::parseBitcodeFile({bitcode, "tally's runtime"}, module.getContext());
  if (!runtime) fail("cannot read the counting runtime: {}", llvm::toString(runtime.takeError()));
  // The runtime's own compiler settings must not override the program's.
  for (const char* name : {"llvm.module.flags", "llvm.ident"}) {
    if (llvm::NamedMDNode* node = (*runtime)->getNamedMetadata(name)) node->eraseFromParent();
  }
  (*runtime)->setTargetTriple(module.getTargetTriple());
  (*runtime)->setDataLayout(module.getDataLayout());
  if (llvm::Linker::linkModules(module, std::move(*runtime))) fail("cannot link the counting runtime into this file");
}

}  // namespace

void count_blocks(llvm::Module& module) {
  const llvm::Triple target(module.getTargetTriple());
  if (target.getArch() != llvm::Triple::x86_64 || !target.isOSLinux() || target.isX32()) {
    fail("count mode builds for x86-64 Linux only, not for {}; count there, and use that profile here", target.str());
  }
  Describer describer(module);
  std::vector<FunctionPlan> plans;
  for (llvm::Function& function : module) {
    if (can_be_counted(function)) {
      plans.push_back(describer.add(function));
    } else if (!function.isDeclarationForLinker()) {
      describer.leave_out(function);
    }
  }
  if (plans.empty() && describer.unit().left_out.empty()) return;

  Instrumenter instrumenter(module, describer.unit());
  for (const FunctionPlan& plan : plans) instrumenter.instrument(plan);
  add_initialiser(module, describer.unit(), instrumenter.counters(), instrumenter.losses());
  link_runtime(module);
}

}  // namespace tally::llvm_plugin
