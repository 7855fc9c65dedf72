/* Structured control flow for shaders: any graph, or AMDGPU machine code, becomes nested selections
 * and loops, as SPIR-V demands, with no block cloned. The functions keep no state, so any thread
 * may call them. */
#ifndef RBOLT_STRUCTURIZE_H
#define RBOLT_STRUCTURIZE_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define RBOLT_NONE UINT32_MAX

enum { /* statuses */
  RBOLT_OK = 0,
  RBOLT_NULL_ARGUMENT = 1,
  RBOLT_BAD_EDGE_RANGE = 2,
  RBOLT_BAD_TARGET = 3,
  RBOLT_INTERNAL_ERROR = 4,
  RBOLT_UNKNOWN_TARGET = 5,
  RBOLT_BAD_INSTRUCTION = 6,
  RBOLT_BAD_JUMP = 7,
  RBOLT_RUNS_OFF_END = 8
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

enum { /* what the branch at the end of a block of machine code tests, for the whole wave */
  RBOLT_UNCONDITIONAL = 0,
  RBOLT_SCC_CLEAR = 1,
  RBOLT_SCC_SET = 2,
  RBOLT_VCC_ZERO = 3,
  RBOLT_VCC_NONZERO = 4,
  RBOLT_EXEC_ZERO = 5,
  RBOLT_EXEC_NONZERO = 6,
  RBOLT_OTHER_CONDITION = 7 /* a debugger's flag or a subvector loop; see the last instruction */
};

typedef struct rbolt_block {
  size_t offset; /* its place in the code, with any branch that ends it */
  size_t size;
  uint32_t condition;
  uint32_t successor_count; /* 0 if the shader ends here */
  uint32_t successors[2];   /* of two, the first is taken if the condition holds */
} rbolt_block;

enum { /* kinds of statement */
  RBOLT_RUN_BLOCK = 0,            /* runs block `value`, less its branch */
  RBOLT_IF = 1,                   /* runs its content if the condition of block `value` holds */
  RBOLT_IF_NOT = 2,               /* if it does not */
  RBOLT_IF_SELECTOR_BELOW = 3,    /* if selector < `value` */
  RBOLT_IF_SELECTOR_AT_LEAST = 4, /* if selector >= `value` */
  RBOLT_ELSE = 5,                 /* follows one of the four above, as its sibling */
  RBOLT_LOOP = 6,                 /* repeats until a break */
  RBOLT_CONTINUING = 7,           /* the last part of a loop, where a continue goes */
  RBOLT_BREAK = 8,
  RBOLT_CONTINUE = 9,
  RBOLT_SCOPE = 10, /* runs once; break and continue pass through it */
  RBOLT_LEAVE = 11, /* ends the innermost scope */
  RBOLT_SELECT = 12, /* writes `value` to the selector */
  RBOLT_RETURN = 13
};

typedef struct rbolt_statement {
  uint32_t kind;
  uint32_t value;
  uint32_t parent; /* the statement that it is directly inside, or RBOLT_NONE */
} rbolt_statement;

/* A shader's blocks, and their structure in two forms. Use either. */
typedef struct rbolt_shader {
  uint32_t block_count;
  uint32_t statement_count;
  const rbolt_block *blocks;         /* in the order of their bytes; block 0 is the entry */
  const rbolt_statement *statements; /* a tree in preorder, for a language such as GLSL */
  const rbolt_structure *structure;  /* a graph with merge blocks, for SPIR-V */
} rbolt_shader;

/* Structures raw AMDGPU machine code for a target from gfx8 to gfx12, such as "gfx1030". The entry is
 * the first byte, or follows a kernel's 256-byte header. Data may follow the code. A jump through
 * registers to an unknown address ends the shader, as a return does.
 *
 * `max_depth` and *result are as above. `fault_offset` may be NULL; it gets the place of the
 * instruction that a failure is about, or else 0. */
int rbolt_structurize_amdgpu(const void *code, size_t size, const char *target, uint32_t max_depth,
                             rbolt_shader **result, size_t *fault_offset);

/* Frees a result with all that it points to. NULL is allowed. */
void rbolt_shader_free(rbolt_shader *shader);

/* A static description of a status. */
const char *rbolt_status_message(int status);

#ifdef __cplusplus
}
#endif

#endif
