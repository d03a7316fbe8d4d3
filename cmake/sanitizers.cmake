# Two build types with ASan and UBSan, both for clang. Fuzz is for scripts/fuzz. Sanitize is for `make test-sanitized`,
# where compiling takes longer than the tests do, so it has neither optimisation nor debug info.
set(sanitizers "-fsanitize=address,undefined -fno-sanitize-recover=all -D_GLIBCXX_ASSERTIONS -w")
set(CMAKE_CXX_FLAGS_SANITIZE "-O0 ${sanitizers} -fsanitize-address-outline-instrumentation")
set(CMAKE_CXX_FLAGS_FUZZ "-O1 -gline-tables-only ${sanitizers} -fsanitize=fuzzer-no-link")

function(tally_exempt_from_sanitizers)
  # The runtime has no library to call, and only optimised code is free of such calls.
  target_compile_options(runtime_objects PRIVATE -O2)
  # A plugin finds the sanitizers' functions in the program that loads it.
  target_link_options(tally_disasm_llvm PRIVATE -Wl,-z,undefs)
endfunction()

if(CMAKE_BUILD_TYPE MATCHES "^(Sanitize|Fuzz)$")
  add_link_options(-fuse-ld=lld)
  cmake_language(DEFER CALL tally_exempt_from_sanitizers)
endif()
