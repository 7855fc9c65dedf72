/* Structured control flow for shaders: any graph becomes nested selections and loops, as SPIR-V
 * demands, with no block cloned. The functions keep no state, so any thread may call them. */
#ifndef RBOLT_STRUCTURIZE_H
#define RBOLT_STRUCTURIZE_H

#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define RBOLT_NONE UINT32_MAX

enum { /* what rbolt_structurize returns */
  RBOLT_OK = 0,
  RBOLT_NULL_ARGUMENT = 1,
  RBOLT_BAD_EDGE_RANGE = 2,
  RBOLT_BAD_TARGET = 3,
  RBOLT_INTERNAL_ERROR = 4
};

enum { /* flags of a block */
  RBOLT_SWITCH = 1,    /* it ends in a switch, although it has fewer than three edges */
  RBOLT_CONVERGENT = 2 /* it has a barrier, a derivative or a subgroup operation */
};

enum { /* kinds of node */
  RBOLT_NODE_BLOCK = 0,      /* input block `value`, with one edge for each of its own, in order */
  RBOLT_NODE_JUMP = 1,       /* empty, with one edge; if it heads a switch, that is its default */
  RBOLT_NODE_GUARD = 2,      /* takes its first edge if selector < `value`, else its second */
  RBOLT_NODE_UNREACHABLE = 3 /* a merge block that nothing reaches */
};

enum { /* what a node is the header of */
  RBOLT_HEADS_NOTHING = 0,
  RBOLT_HEADS_SELECTION = 1,
  RBOLT_HEADS_SWITCH = 2,
  RBOLT_HEADS_LOOP = 3
};

typedef struct rbolt_edge {
  uint32_t target; /* a node */
  /* What taking the edge writes to the selector, an integer that starts at 0; or RBOLT_NONE. On an
   * edge of an input block, writing 0 is as good as writing nothing. */
  uint32_t selector;
} rbolt_edge;

typedef struct rbolt_node {
  uint32_t kind;
  uint32_t value;
  uint32_t heads;
  uint32_t merge;      /* a node, or RBOLT_NONE */
  uint32_t continuing; /* a loop's continue target, or RBOLT_NONE */
  uint32_t edge_count;
  const rbolt_edge *edges;
} rbolt_node;

/* Node 0 is the entry, and the nodes are in an order that SPIR-V accepts. */
typedef struct rbolt_structure {
  uint32_t node_count;
  const rbolt_node *nodes;
} rbolt_structure;

/* Block n leads to targets[edge_starts[n]] and on, up to but not including
 * targets[edge_starts[n + 1]]. Block 0 is the entry, a block without edges returns, and blocks that
 * the entry does not reach are left out. `flags` has a byte for each block, or is NULL.
 *
 * Past `max_depth` selections stop nesting: 0 gives the flat form, and RBOLT_NONE the default.
 * On success *result has passed an independent check; on failure it is NULL. */
int rbolt_structurize(uint32_t block_count, const uint32_t *edge_starts, const uint32_t *targets,
                      const uint8_t *flags, uint32_t max_depth, rbolt_structure **result);

/* Frees a result with its nodes and edges. NULL is allowed. */
void rbolt_structure_free(rbolt_structure *structure);

/* A static description of a value that rbolt_structurize returned. */
const char *rbolt_status_message(int status);

#ifdef __cplusplus
}
#endif

#endif
