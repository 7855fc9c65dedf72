// Switches in a loop that leaves no register for the table's base, with cases that are cold or fall through.
//@ language: c c++
//@ choose INDEX: unsigned | int | unsigned char | signed char | long
//@ choose FIRST: 0 | 0 | 1 | 5 | 100
//@ choose OTHERWISE: break | __builtin_unreachable() | return x | x = seldom(x)
//@ choose PRESSURE: 0 | 1 | 2
static APART word my_choose(word x, const INDEX *cases, int count) {
  volatile word local[3] = {x, 1, 2};
  word b = x * 3, c = x * 5, d = x * 7, e = x * 11, f = x * 13;
  for (int i = 0; i < count; i++) {
#if PRESSURE == 1 && defined __aarch64__
    __asm__ volatile("" ::: "x0", "x1", "x2", "x3", "x4", "x5", "x6", "x7", "x8", "x9", "x10", "x11", "x12", "x13", "x14",
                     "x15", "x16", "x17", "x20", "x21", "x22", "x23", "x24", "x25", "x26", "x27", "x28", "x30");
#elif PRESSURE == 1
    __asm__ volatile("" ::: "rax", "rcx", "rdx", "rsi", "rdi", "r8", "r9", "r10", "r11", "r12", "r13", "r14", "r15");
#elif PRESSURE == 2
    b += opaque(c), d ^= opaque(e);
#endif
    if (x % 61 == 7) goto middle;
    switch (cases[i]) {
    case FIRST: middle: x++;
    case FIRST + 1: STEP1(x); b += x; break;
    case FIRST + 2: STEP2(x); c ^= local[x % 3]; continue;
    case FIRST + 3: local[b % 3] = d; STEP3(x);
    case FIRST + 4: e += b; break;
    case FIRST + 5: x = seldom(x + f); break;
    case FIRST + 6:
      switch (x >> 5 & 7) {
      case 0: STEP4(b); break;
      case 1: STEP5(c); break;
      case 2: d++; break;
      case 3: e *= 9; break;
      case 4: return b;
      case 5: f -= x; break;
      case 6: continue;
      case 7: x = ~x;
      }
      break;
    case FIRST + 7: f += e; break;
    default: OTHERWISE;
    }
    x += local[1];
  }
  return x ^ b ^ c ^ d ^ e ^ f;
}

static word my_run(word x) {
  INDEX cases[6];
  for (int i = 0; i < 6; i++) cases[i] = FIRST + pick(x + i, 8);
  return my_choose(x, cases, opaque(6));
}
