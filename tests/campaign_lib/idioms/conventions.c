// Direct, indirect and tail calls in conventions that pass or keep values in other registers than usual.
//@ language: c c++
//@ choose KIND: [x86-64] ms_abi | sysv_abi | no_caller_saved_registers, target("general-regs-only") | force_align_arg_pointer
//@ choose KIND: [clang !aarch64] preserve_most | preserve_all | preserve_none | regcall | vectorcall | swiftcall
//@ choose KIND: [gcc !aarch64] ms_hook_prologue, ms_abi | zero_call_used_regs("all")
//@ choose KIND: [aarch64] aarch64_vector_pcs | zero_call_used_regs("all") | target("branch-protection=pac-ret+leaf+bti")
//@ choose KIND: [clang !x86-64] preserve_most | preserve_all | preserve_none | swiftcall | ms_abi
//@ choose TAIL: my_b | my_all[a & 1]
#define PARAMETERS word a, word b, word c, word d, word e, word f, word g, word h, word i, word j, word k, word l
static volatile word my_result;
#define DEFINE(name, step) \
  static __attribute__((KIND)) APART void name(PARAMETERS) { \
    step(a); \
    my_result = a + 2 * b + 3 * c + 5 * d + 7 * e + 11 * f + 13 * g + 17 * h + 19 * i + 23 * j + 29 * k + 31 * l; \
  }
DEFINE(my_a, STEP1)
DEFINE(my_b, STEP2)
DEFINE(my_c, STEP3)
static __typeof__(my_a) *volatile my_all[] = {my_a, my_b, my_c};
static __attribute__((KIND)) APART void my_tail(PARAMETERS) { TAIL(a, b, c, d, e, f, g, h, i, j, k, l); }
#undef DEFINE
#undef PARAMETERS

static APART word my_sum(int count, ...) {
  __builtin_va_list rest;
  __builtin_va_start(rest, count);
  word sum = 0;
  while (count--) sum += (word)__builtin_va_arg(rest, double);
  __builtin_va_end(rest);
  return sum;
}
static word (*volatile my_variadic)(int, ...) = my_sum;

static word my_run(word x) {
  word b = opaque(x + 1), c = opaque(x * 3), d = opaque(x ^ 5), e = opaque(~x), f = opaque(x >> 3), g = opaque(-x);
  word h = b * c, i = d * e, j = f * g, k = b ^ g, l = c + f;
  __typeof__(my_a) *callee = my_all[pick(x, 3)];
  for (int round = 0; round < 3; round++) {
    if (x & 3) callee(x, b, c, d, e, f, g, h, i, j, k, l);
    else my_tail(x, l, k, j, i, h, g, f, e, d, c, b);
    x += my_result + b + c + d + e + f + g + h + i + j + k + l;
    h += i, i += j, j += k, k += l, l += x;
  }
  return x + my_variadic(2, 2.5, (double)(x & 255));
}
