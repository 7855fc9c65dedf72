// A Valgrind tool that counts taken conditional branches. Lackey gives the same figure, but calls a function at every
// instruction and takes many times as long. harness/measure.py builds it.

#include "pub_tool_basics.h"
#include "pub_tool_libcprint.h"
#include "pub_tool_tooliface.h"

static ULong taken;

static IRExpr *assign(IRSB *block, IRType type, IRExpr *value) {
  IRTemp temporary = newIRTemp(block->tyenv, type);
  addStmtToIRSB(block, IRStmt_WrTmp(temporary, value));
  return IRExpr_RdTmp(temporary);
}

static void count_if(IRSB *block, IRExpr *condition) {
  IRExpr *address = mkIRExpr_HWord((HWord)&taken);
  IRExpr *before = assign(block, Ity_I64, IRExpr_Load(Iend_LE, Ity_I64, address));
  IRExpr *step = assign(block, Ity_I64, IRExpr_Unop(Iop_1Uto64, condition));
  IRExpr *after = assign(block, Ity_I64, IRExpr_Binop(Iop_Add64, before, step));
  addStmtToIRSB(block, IRStmt_Store(Iend_LE, address, after));
}

static IRSB *instrument(VgCallbackClosure *closure, IRSB *old, const VexGuestLayout *layout,
                        const VexGuestExtents *extents, const VexArchInfo *host, IRType guest_word, IRType host_word) {
  IRSB *block = deepCopyIRSBExceptStmts(old);
  Addr next = 0;
  for (Int index = 0; index < old->stmts_used; index++) {
    IRStmt *statement = old->stmts[index];
    if (statement->tag == Ist_IMark) next = statement->Ist.IMark.addr + statement->Ist.IMark.len;
    if (statement->tag == Ist_Exit) {
      // Valgrind turns some branches round, so that the exit is the way on to the next instruction.
      Bool is_turned = statement->Ist.Exit.dst->Ico.U64 == next;
      IRExpr *guard = statement->Ist.Exit.guard;
      count_if(block, is_turned ? assign(block, Ity_I1, IRExpr_Unop(Iop_Not1, guard)) : guard);
    }
    addStmtToIRSB(block, statement);
  }
  return block;
}

static void start(void) {}

static void finish(Int status) { VG_(umsg)("taken: %llu\n", taken); }

static void describe(void) {
  VG_(details_name)("taken-branches");
  VG_(details_description)("a counter of taken conditional branches");
  VG_(details_copyright_author)("Part of rbolt's benchmarks.");
  VG_(details_bug_reports_to)("rbolt");
  VG_(basic_tool_funcs)(start, instrument, finish);
}

VG_DETERMINE_INTERFACE_VERSION(describe)
