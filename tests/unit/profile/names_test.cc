#include "profile/names/names.h"

#include <gtest/gtest.h>

#include "profile/names/demangle.h"

namespace tally {
namespace {

TEST(Names, CompilersSuffixesAreCut) {
  EXPECT_EQ(source_symbol("parse.constprop.0.isra.0.cold"), "parse");
  EXPECT_EQ(source_symbol("_ZL5parsev.llvm.8731"), "_ZL5parsev");
  EXPECT_EQ(whole_function_symbol("parse.part.0.cold"), "parse.part.0");
  EXPECT_EQ(whole_function_symbol("main._omp_fn.0.cold"), "main._omp_fn.0");
  EXPECT_EQ(whole_function_symbol("sum.avx2.cold.1"), "sum.avx2");
}

TEST(Names, GoNamesStayWhole) {
  for (const char* name : {"main.clone", "main.(*Page).content", "main.Page.cold", "net/http.warm", "os.init.0",
                           "main.part.func1", "main.main.func1.2"}) {
    EXPECT_EQ(comparable_name(name), name);
    EXPECT_EQ(whole_function_symbol(name), name);
    EXPECT_FALSE(is_outlined_part(name));
  }
}

TEST(Names, OnlyOcamlLosesItsSerialNumber) {
  EXPECT_EQ(comparable_name("camlProg__fib_267"), "camlProg__fib");
  EXPECT_EQ(comparable_name("camlProg.fib_267"), "camlProg.fib");
  EXPECT_EQ(comparable_name("caml_apply_2"), "caml_apply_2");
}

TEST(Names, GccsOwnManglingsAreRead) {
  EXPECT_EQ(demangle("_Z1fIiENSt9enable_ifIXsrSt7is_voidIT_E5valueEvE4typeEv"),
            "std::enable_if<std::is_void<int>::value, void>::type f<int>()");
  EXPECT_EQ(demangle("_Z1fIIicEEvDpT_"), "void f<int, char>(int, char)");
  EXPECT_EQ(demangle("_ZN1ApmEi"), "A::operator->*(int)");
  EXPECT_EQ(demangle("_ZGTtdlPv"), "transaction clone for operator delete(void*)");
}

}  // namespace
}  // namespace tally
