#include <assert.h>
#include <stddef.h>
#include <string.h>

#include "rbolt_structurize.h"

int main(void) {
  const uint32_t starts[] = {0, 1, 1}, descending[] = {0, 2, 1}, targets[] = {1}, stray[] = {2};
  const uint8_t flags[] = {RBOLT_SWITCH, RBOLT_CONVERGENT};
  rbolt_structure *result = NULL;
  assert(rbolt_structurize(2, starts, targets, flags, RBOLT_NONE, &result) == RBOLT_OK);
  assert(result->node_count == 2 && result->nodes[0].heads == RBOLT_HEADS_SWITCH);
  rbolt_structure_free(result);
  assert(rbolt_structurize(0, starts, NULL, NULL, 0, &result) == RBOLT_OK && result->node_count == 0);
  rbolt_structure_free(result);

  assert(rbolt_structurize(2, starts, targets, NULL, 0, NULL) == RBOLT_NULL_ARGUMENT);
  assert(rbolt_structurize(2, NULL, targets, NULL, 0, &result) == RBOLT_NULL_ARGUMENT);
  assert(rbolt_structurize(2, starts, NULL, NULL, 0, &result) == RBOLT_NULL_ARGUMENT);
  assert(rbolt_structurize(2, descending, targets, NULL, 0, &result) == RBOLT_BAD_EDGE_RANGE);
  assert(rbolt_structurize(2, starts, stray, NULL, 0, &result) == RBOLT_BAD_TARGET);
  assert(result == NULL);
  rbolt_structure_free(result);
  assert(strstr(rbolt_status_message(RBOLT_BAD_TARGET), "does not exist"));

  /* v_mov_b32 v0, 0; s_branch 9; and a word that is no instruction */
  const uint32_t code[] = {0x7e000280, 0xbf820009, 0xffffffff};
  rbolt_shader *shader = NULL;
  size_t offset = 1;
  assert(rbolt_structurize_amdgpu(code, 8, "gfx1030", 0, &shader, &offset) == RBOLT_BAD_JUMP && offset == 4);
  assert(rbolt_structurize_amdgpu(code, 4, "gfx1030", 0, &shader, &offset) == RBOLT_RUNS_OFF_END && offset == 0);
  assert(rbolt_structurize_amdgpu(code + 2, 4, "gfx1030", 0, &shader, NULL) == RBOLT_BAD_INSTRUCTION);
  assert(rbolt_structurize_amdgpu(code, 8, "gfx700", 0, &shader, NULL) == RBOLT_UNKNOWN_TARGET);
  assert(rbolt_structurize_amdgpu(NULL, 0, "gfx1030", 0, &shader, NULL) == RBOLT_RUNS_OFF_END);
  assert(rbolt_structurize_amdgpu(NULL, 8, "gfx1030", 0, &shader, NULL) == RBOLT_NULL_ARGUMENT);
  assert(rbolt_structurize_amdgpu(code, 8, NULL, 0, &shader, NULL) == RBOLT_NULL_ARGUMENT);
  assert(rbolt_structurize_amdgpu(code, 8, "gfx1030", 0, NULL, NULL) == RBOLT_NULL_ARGUMENT);
  assert(shader == NULL);
  rbolt_shader_free(shader);
  return 0;
}
