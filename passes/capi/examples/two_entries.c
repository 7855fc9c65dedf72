/* Structures a loop with two entries, prints the result, and walks it. From the project's root:
 *   cargo build --release -p rbolt-capi
 *   cc passes/capi/examples/two_entries.c -Ipasses/capi/include \
 *      target/release/librbolt_structurize.a -lpthread -ldl -lm && ./a.out */
#include <stdio.h>

#include "rbolt_structurize.h"

static void print(const rbolt_structure *structure) {
  static const char *const kinds[] = {"block", "jump", "guard", "unreachable"};
  static const char *const constructs[] = {"", "selection", "switch", "loop"};
  for (uint32_t id = 0; id < structure->node_count; id++) {
    const rbolt_node *node = &structure->nodes[id];
    printf("%u: %s", id, kinds[node->kind]);
    if (node->value != RBOLT_NONE) printf(" %u", node->value);
    if (node->heads != RBOLT_HEADS_NOTHING) printf(", %s merging at %u", constructs[node->heads], node->merge);
    if (node->heads == RBOLT_HEADS_LOOP) printf(", continuing at %u", node->continuing);
    for (uint32_t edge = 0; edge < node->edge_count; edge++) {
      printf(" -> %u", node->edges[edge].target);
      if (node->edges[edge].selector != RBOLT_NONE) printf(" (selector = %u)", node->edges[edge].selector);
    }
    printf("\n");
  }
}

/* Runs the result as a GPU would; each two-way block takes the next of `choices`. */
static void walk(const rbolt_structure *structure, const int *choices) {
  uint32_t selector = 0;
  const rbolt_node *node = &structure->nodes[0];
  printf("path:");
  for (;;) {
    if (node->kind == RBOLT_NODE_BLOCK) printf(" %u", node->value);
    if (node->edge_count == 0) break;
    const rbolt_edge *edge = &node->edges[0];
    if (node->kind == RBOLT_NODE_GUARD) edge += selector >= node->value;
    else if (node->edge_count > 1) edge += *choices++;
    if (edge->selector != RBOLT_NONE) selector = edge->selector;
    node = &structure->nodes[edge->target];
  }
  printf("\n");
}

int main(void) {
  /* 0 -> 1 or 2;  1 -> 2;  2 -> 1 or 3;  3 returns */
  const uint32_t edge_starts[] = {0, 2, 3, 5, 5};
  const uint32_t targets[] = {1, 2, 2, 1, 3};
  rbolt_structure *structure;
  int status = rbolt_structurize(4, edge_starts, targets, NULL, RBOLT_NONE, &structure);
  if (status != RBOLT_OK) {
    fprintf(stderr, "%s\n", rbolt_status_message(status));
    return 1;
  }
  print(structure);
  const int choices[] = {1, 0, 1};
  walk(structure, choices);
  rbolt_structure_free(structure);
  return 0;
}
