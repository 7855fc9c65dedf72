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
  return 0;
}
