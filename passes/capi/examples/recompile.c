/* Usage: recompile TARGET FILE
 * The control flow of a recompiler: raw AMDGPU machine code in, SPIR-V assembly out. A real one
 * would also translate each block's instructions, which set the flags that the branches test. */
#include <stdio.h>
#include <stdlib.h>

#include "rbolt_structurize.h"

/* By condition: the variable that a branch tests, and whether it jumps when that is 0. */
static const struct {
  const char *variable;
  int jumps_on_zero;
} tests[] = {{"", 0}, {"scc", 1}, {"scc", 0}, {"vcc", 1}, {"vcc", 0}, {"exec", 1}, {"exec", 0}, {"other", 0}};

static void declare(const rbolt_structure *structure) {
  puts("OpCapability Shader\nOpMemoryModel Logical GLSL450\nOpEntryPoint GLCompute %main \"main\"\n"
       "OpExecutionMode %main LocalSize 64 1 1\n"
       "%void = OpTypeVoid\n%signature = OpTypeFunction %void\n%bool = OpTypeBool\n"
       "%uint = OpTypeInt 32 0\n%local = OpTypePointer Function %uint");
  uint32_t greatest = 0;
  for (const rbolt_node *node = structure->nodes; node < structure->nodes + structure->node_count; node++) {
    if (node->kind == RBOLT_NODE_GUARD && node->value > greatest) greatest = node->value;
    for (const rbolt_edge *edge = node->edges; edge < node->edges + node->edge_count; edge++)
      if (edge->selector != RBOLT_NONE && edge->selector > greatest) greatest = edge->selector;
  }
  for (uint32_t value = 0; value <= greatest; value++) printf("%%uint_%u = OpConstant %%uint %u\n", value, value);
  puts("%main = OpFunction %void None %signature\n%entry = OpLabel");
  static const char *const variables[] = {"selector", "scc", "vcc", "exec", "other"};
  for (int i = 0; i < 5; i++) printf("%%%s = OpVariable %%local Function %%uint_0\n", variables[i]);
  puts("OpBranch %node0");
}

/* Defines %takes_first of a node with two edges. */
static void test(uint32_t id, const char *variable, const char *comparison, uint32_t operand) {
  printf("%%tested%u = OpLoad %%uint %%%s\n", id, variable);
  printf("%%takes_first%u = %s %%bool %%tested%u %%uint_%u\n", id, comparison, id, operand);
}

static uint32_t written(const rbolt_edge *edge) { return edge->selector == RBOLT_NONE ? 0 : edge->selector; }

static void write_selector(uint32_t id, const rbolt_node *node) {
  const rbolt_edge *first = node->edges, *last = node->edges + node->edge_count - 1;
  if (first->selector == RBOLT_NONE && last->selector == RBOLT_NONE) return;
  if (first == last) {
    printf("OpStore %%selector %%uint_%u\n", written(first));
    return;
  }
  printf("%%next%u = OpSelect %%uint %%takes_first%u %%uint_%u %%uint_%u\n", id, id, written(first), written(last));
  printf("OpStore %%selector %%next%u\n", id);
}

static void branch(uint32_t id, const rbolt_node *node) {
  const rbolt_edge *first = node->edges, *last = node->edges + node->edge_count - 1;
  if (node->heads == RBOLT_HEADS_LOOP) printf("OpLoopMerge %%node%u %%node%u None\n", node->merge, node->continuing);
  else if (node->heads != RBOLT_HEADS_NOTHING) printf("OpSelectionMerge %%node%u None\n", node->merge);

  if (node->heads == RBOLT_HEADS_SWITCH) printf("OpSwitch %%uint_0 %%node%u\n", first->target);
  else if (first->target == last->target) printf("OpBranch %%node%u\n", first->target);
  else printf("OpBranchConditional %%takes_first%u %%node%u %%node%u\n", id, first->target, last->target);
}

static void translate(const rbolt_shader *shader, uint32_t id) {
  const rbolt_node *node = &shader->structure->nodes[id];
  printf("%%node%u = OpLabel\n", id);
  if (node->kind == RBOLT_NODE_BLOCK) {
    const rbolt_block *block = &shader->blocks[node->value];
    printf("; the instructions in bytes %zu to %zu go here\n", block->offset, block->offset + block->size);
    if (block->condition != RBOLT_UNCONDITIONAL)
      test(id, tests[block->condition].variable, tests[block->condition].jumps_on_zero ? "OpIEqual" : "OpINotEqual", 0);
  } else if (node->kind == RBOLT_NODE_GUARD) {
    test(id, "selector", "OpULessThan", node->value);
  }
  if (node->edge_count == 0) {
    puts(node->kind == RBOLT_NODE_UNREACHABLE ? "OpUnreachable" : "OpReturn");
    return;
  }
  write_selector(id, node);
  branch(id, node);
}

int main(int count, char **arguments) {
  static char code[16 << 20];
  FILE *file = count == 3 ? fopen(arguments[2], "rb") : NULL;
  if (!file) {
    fputs("usage: recompile TARGET FILE\n", stderr);
    return 2;
  }
  size_t size = fread(code, 1, sizeof code, file), offset;
  rbolt_shader *shader;
  int status = rbolt_structurize_amdgpu(code, size, arguments[1], RBOLT_NONE, &shader, &offset);
  if (status != RBOLT_OK) {
    fprintf(stderr, "offset %#zx: %s\n", offset, rbolt_status_message(status));
    return 1;
  }
  declare(shader->structure);
  for (uint32_t id = 0; id < shader->structure->node_count; id++) translate(shader, id);
  puts("OpFunctionEnd");
  rbolt_shader_free(shader);
  return 0;
}
