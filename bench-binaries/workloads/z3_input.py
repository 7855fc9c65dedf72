"""Prints small SMT problems over integers, arrays and bit vectors: z3_input.py SEED PROBLEMS."""

import random
import sys

rng = random.Random(int(sys.argv[1]))


def integer(depth: int) -> str:
    if depth == 0:
        return f"i{rng.randrange(6)}"
    left, right, constant = integer(depth - 1), integer(rng.randrange(depth)), rng.randrange(2, 9)
    return rng.choice(
        [
            f"(+ {left} {right} {constant})",
            f"(- {left} (* {constant} {right}))",
            f"(ite (< {left} {constant}) {right} {constant})",
            f"(f {left})",
            f"(select (store a {left} {constant}) {right})",
        ]
    )


def bits(depth: int) -> str:
    if depth == 0:
        return rng.choice([f"b{rng.randrange(4)}", f"(_ bv{rng.randrange(64)} 6)"])
    operator = rng.choice(["bvadd", "bvand", "bvxor", "bvor", "bvsub", "bvlshr"])
    return f"({operator} {bits(depth - 1)} {bits(rng.randrange(depth))})"


def comparison() -> str:
    if rng.random() < 0.3:
        return f"({rng.choice(['=', 'bvult', 'bvsle'])} {bits(2)} {bits(1)})"
    return f"({rng.choice(['=', '<', '>=', 'distinct'])} {integer(2)} {integer(1)})"


print("(declare-fun f (Int) Int) (declare-const a (Array Int Int))")
for n in range(6):
    print(f"(declare-const i{n} Int) (declare-const b{n} (_ BitVec 6))")
for _ in range(int(sys.argv[2])):
    print("(push)")
    for _ in range(8):
        print(f"(assert (or {' '.join(comparison() for _ in range(rng.randint(1, 2)))}))")
    print(f"(check-sat) (simplify {integer(3)}) (pop)")
