"""Seeded random programs for test_oracles.py. Each needs no library, and ends at the label `last_instruction`."""

from __future__ import annotations

import random


def random_assembly(seed: int) -> str:
    """Functions with tangled control flow, live flags and a live red zone. A budget in r15 ends their loops."""
    rng = random.Random(seed)
    functions, blocks = 7, 9
    lines = [".text", ".globl _start", "_start: mov $1, %ebx", "mov $40, %r14d", "0: mov $60, %r15d", "call f0",
             "dec %r14d", "jnz 0b", "movzbl %bl, %edi", "mov $60, %eax", "last_instruction: syscall"]
    tables = [".section .rodata"]
    for f in range(functions):
        lines += [f".type f{f}, @function", f"f{f}:"]
        for b in range(blocks):
            here, later = f".L{f}_{b}", [f".L{f}_{n}" for n in range(b + 1, blocks + 1)]
            callee = rng.randrange(f + 1, functions + 1)
            lines += [f"{here}:", *rng.choices(["adc $7, %rbx", "rol $5, %rbx", "imul $77, %rbx, %rbx", "inc %rbx",
                                                "lea 3(%rbx,%rbx,4), %rbx", "nop"], k=rng.randrange(4))]
            targets = rng.choices(later, k=4)
            index = ["mov %ebx, %eax", "shr $9, %eax", "and $3, %eax"]
            tables += [".p2align 3", f"{here}_absolute: .quad {', '.join(targets)}",
                       f"{here}_relative: .long {', '.join(f'{t} - {here}_relative' for t in targets)}"]
            lines += rng.choice([
                [f"j{rng.choice(['c', 'z', 's', 'p', 'o', 'l'])} {targets[0]}"],
                ["add $0x61c88647, %rbx", f"jp {targets[0]}", f"js {targets[1]}"],
                ["dec %r15", f"jg .L{f}_{rng.randrange(b + 1)}"],
                ["dec %r15", "jle 1f", f"call f{rng.randrange(f + 1)}", "1:"],
                [f"call f{callee}"],
                [f"mov $f{callee}, %ecx", "call *%rcx"],
                ["test $64, %bl", f"jz f{callee}"],
                ["test $32, %bl", f"jz .L{callee}_{rng.randrange(blocks)}"],
                [*index, f"jmp *{here}_absolute(,%rax,8)"],
                [*index, f"lea {here}_relative(%rip), %rdx", "movslq (%rdx,%rax,4), %rax",
                 "add %rdx, %rax", "jmp *%rax"],
                ["mov %rbx, -8(%rsp)", "lea 1f(%rip), %rax", "jmp *%rax", "1: adc -8(%rsp), %rbx"],
                ["mov %ebx, %ecx", "and $3, %ecx", f"jrcxz {later[0]}", "1: inc %rbx", "loop 1b"],
                [],
            ])
        lines += [f".L{f}_{blocks}:", "ret" if rng.random() < 0.8 else "nop", f".size f{f}, . - f{f}"]
    last = [f".type f{functions}, @function", f"f{functions}:",
            *(f".L{functions}_{b}: inc %rbx" for b in range(blocks))]
    return "\n".join([*lines, *last, "ret", *tables, ""])


C_PROLOGUE = """
typedef unsigned long word;
typedef word function(word, word);
static word memory[64];
static long budget;
static void *escape[5];
__attribute__((noinline, cold)) static word seldom(word x) { return memory[x & 63] += 3; }
__attribute__((noinline, noreturn)) static void give_up(void) { __builtin_longjmp(escape, 1); }
"""

C_EPILOGUE = """
__attribute__((noinline)) static void attempt(word round) {
  budget = 80;
  if (__builtin_setjmp(escape) == 0)
    memory[round & 63] ^= table[round % FUNCTIONS](round * 0x9e3779b97f4a7c15, memory[1]);
}
__attribute__((force_align_arg_pointer)) void _start(void) {
  word sum = 0;
  for (word round = 0; round < 24; round++) attempt(round);
  for (int i = 0; i < 64; i++) sum = sum * 31 + memory[i];
  __asm__ volatile("last_instruction: syscall" : : "a"(60), "D"(sum % 251));
}
"""


class RandomC:
    """C with no undefined behaviour, in the shapes that compilers turn into hard code: dense and sparse switches,
    computed gotos, loops with several entries, tail calls, cold paths, variable frames and long jumps. Calls and
    backward jumps spend a budget, so that the program ends."""

    FUNCTIONS = 7
    LABELS = 3

    def __init__(self, seed: int) -> None:
        self.rng = random.Random(seed)

    def expression(self, depth: int = 2) -> str:
        if depth == 0:
            return self.rng.choice(["a", "b", "c", "a", "b", "c", f"{self.rng.randrange(1, 999)}ul"])
        x, y = self.expression(depth - 1), self.expression(self.rng.randrange(depth))
        return self.rng.choice([f"({x} + {y})", f"({x} ^ {y} >> 7)", f"({x} * 77 - {y})", f"({x} / ({y} | 1))",
                                f"({x} << ({y} & 7))", f"memory[{x} & 63]", f"({x} < {y} ? {y} - 1 : {x} + 5)"])

    def condition(self) -> str:
        x, y = self.expression(1), self.expression(1)
        return self.rng.choice([f"{x} & {1 << self.rng.randrange(9)}", f"{x} < {y}", f"{x} % 3 == 0 && {y} & 4",
                                f"(long){x} < 0 || {y} % 5 == 1", f"__builtin_add_overflow({x} << 56, {y} << 57, &c)"])

    def call(self) -> str:
        callee = self.rng.choice([f"f{self.rng.randrange(self.FUNCTIONS)}", f"table[{self.expression(1)} % FUNCTIONS]"])
        return f"{callee}({self.expression(1)}, {self.expression(1)})"

    def switch(self, depth: int) -> str:
        step = self.rng.choice([1, 1, 1, 37])
        cases = self.rng.randrange(5, 9)
        arms = [f"case {n * step}: {self.statement(depth // 2)} {self.rng.choice(['break;', 'break;', ''])}"
                for n in range(cases)]
        return f"switch ({self.expression(1)} % {cases + self.rng.randrange(2)} * {step}) {{ {' '.join(arms)} }}"

    def statement(self, depth: int) -> str:
        rng = self.rng
        variable = rng.choice("abc")
        if depth == 0:
            return rng.choices([
                f"{variable} += {self.expression()};",
                f"memory[{variable} & 63] = {self.expression()};",
                f"if (budget-- > 0) {variable} ^= {self.call()};",
                f"if (({self.condition()}) && budget-- > 0) return {self.call()};",
                f"if (({self.condition()}) && budget-- > 0) goto label{rng.randrange(self.LABELS)};",
                f"if (__builtin_expect({self.expression(1)} % 11 == 0, 0)) {variable} = seldom({variable});",
                f"if ({self.expression(1)} % 61 == 7) give_up();",
                f"for (word i = 0, n = {variable} & 15; i < n; i++) memory[i] += memory[i + 32] ^ i;",
                f"{{ volatile word frame[1 + (a & 7)]; frame[0] = b; {variable} += frame[0]; }}",
            ], weights=[6, 2, 4, 2, 2, 2, 1, 1, 0.3])[0]
        inner = depth - 1
        return rng.choice([
            lambda: self.statement(0),
            lambda: f"if ({self.condition()}) {self.block(inner)} else {self.block(inner)}",
            lambda: f"for (word n = {variable} % 4; n--;) {{ {self.block(inner)} if ({self.condition()}) break; }}",
            lambda: self.switch(inner),
        ])()

    def block(self, depth: int) -> str:
        return "{ " + " ".join(self.statement(depth) for _ in range(self.rng.randrange(1, 3))) + " }"

    def function(self, number: int) -> str:
        body = [f"label{n}: {self.block(2)}" for n in range(self.LABELS)]
        if self.rng.random() < 0.3:
            labels = ", ".join(f"&&label{n}" for n in range(self.LABELS))
            body.append(f"static void *const labels[] = {{{labels}}};")
            body.append(f"if (a & 6 && budget-- > 0) goto *labels[b % {self.LABELS}];")
        return "\n  ".join([f"static word f{number}(word a, word b) {{", "word c = a ^ b;", *body, "return a + c; }"])

    def program(self) -> str:
        names = ", ".join(f"f{n}" for n in range(self.FUNCTIONS))
        return "\n".join([C_PROLOGUE, f"enum {{ FUNCTIONS = {self.FUNCTIONS} }};", f"static function {names};",
                          f"static function *const table[] = {{{names}}};",
                          *map(self.function, range(self.FUNCTIONS)), C_EPILOGUE])
