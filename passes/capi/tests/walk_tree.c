/* Usage: walk_tree FILE...  Runs each gfx1030 shader's tree with random conditions, and checks every
 * block against the branch instruction that ran before it. */
#include <assert.h>
#include <stdio.h>
#include <stdlib.h>

#include "rbolt_structurize.h"

enum { GOES_ON = 100 };

static uint32_t code[256], selector, last_block, seen;
static const rbolt_shader *shader;
static size_t next_offset;
static int holds, fuel;

static uint32_t run_block(uint32_t id) {
  const rbolt_block *block = &shader->blocks[id];
  assert(block->offset == next_offset);
  next_offset += block->size;
  uint32_t last = code[next_offset / 4 - 1], opcode = last >> 23 == 0x17f ? last >> 16 & 0x7f : 0;
  assert(block->condition == (opcode >= 4 ? opcode - 3 : RBOLT_UNCONDITIONAL));
  holds = rand() % 2;
  if (opcode == 2 || (opcode >= 4 && holds)) next_offset += 4 * (int16_t)last;
  if (opcode == 1) assert(block->successor_count == 0);
  else assert(shader->blocks[block->successors[opcode >= 4 && !holds]].offset == next_offset);
  last_block = id;
  return --fuel ? GOES_ON : RBOLT_RETURN;
}

static uint32_t run_inside(uint32_t parent);

static uint32_t run_loop(uint32_t id) {
  for (;;) {
    uint32_t way = run_inside(id);
    if (way == RBOLT_CONTINUE) way = GOES_ON;
    for (uint32_t i = id; i < shader->statement_count && way == GOES_ON; i++)
      if (shader->statements[i].parent == id && shader->statements[i].kind == RBOLT_CONTINUING) way = run_inside(i);
    if (way != GOES_ON) return way == RBOLT_BREAK ? GOES_ON : way;
  }
}

/* Returns GOES_ON, or the kind of the statement that left. */
static uint32_t run_inside(uint32_t parent) {
  int was_taken = 0;
  for (uint32_t id = 0; id < shader->statement_count; id++) {
    const rbolt_statement *it = &shader->statements[id];
    if (it->parent != parent) continue;
    seen |= 1u << it->kind;
    uint32_t way = GOES_ON;
    switch (it->kind) {
    case RBOLT_RUN_BLOCK: way = run_block(it->value); break;
    case RBOLT_IF: case RBOLT_IF_NOT:
      assert(it->value == last_block);
      if ((was_taken = holds == (it->kind == RBOLT_IF))) way = run_inside(id);
      break;
    case RBOLT_IF_SELECTOR_BELOW: case RBOLT_IF_SELECTOR_AT_LEAST:
      if ((was_taken = (selector < it->value) == (it->kind == RBOLT_IF_SELECTOR_BELOW))) way = run_inside(id);
      break;
    case RBOLT_ELSE: if (!was_taken) way = run_inside(id); break;
    case RBOLT_LOOP: way = run_loop(id); break;
    case RBOLT_CONTINUING: break;
    case RBOLT_SCOPE: if ((way = run_inside(id)) == RBOLT_LEAVE) way = GOES_ON; break;
    case RBOLT_SELECT: selector = it->value; break;
    case RBOLT_RETURN: assert(shader->blocks[last_block].successor_count == 0); return it->kind;
    default: return it->kind;
    }
    if (way != GOES_ON) return way;
  }
  return GOES_ON;
}

int main(int count, char **arguments) {
  for (int i = 1; i < count; i++) {
    FILE *file = fopen(arguments[i], "rb");
    size_t size = fread(code, 1, sizeof code, file);
    fclose(file);
    rbolt_shader *result;
    assert(rbolt_structurize_amdgpu(code, size, "gfx1030", i % 4 ? RBOLT_NONE : 0, &result, NULL) == RBOLT_OK);
    shader = result;
    for (int walk = 0; walk < 20; walk++) {
      next_offset = selector = 0;
      fuel = 100;
      assert(run_inside(RBOLT_NONE) == RBOLT_RETURN);
    }
    rbolt_shader_free(result);
  }
  printf("%d kinds of statement\n", __builtin_popcount(seen));
  return 0;
}
