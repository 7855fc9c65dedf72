"""Prints a design of registers, memories and state machines: verilog_input.py SEED MODULES."""

import random
import sys

rng = random.Random(int(sys.argv[1]))
MODULES = int(sys.argv[2])


def value(depth: int) -> str:
    if depth == 0:
        return rng.choice(["a", "b", f"r{rng.randrange(4)}", f"16'd{rng.randrange(999)}", "K"])
    left, right = value(depth - 1), value(rng.randrange(depth))
    return rng.choice(
        [
            f"({left} {rng.choice('+-&|^*')} {right})",
            f"({left} {rng.choice(['<<', '>>'])} {rng.randrange(1, 8)})",
            f"({test(depth - 1)} ? {left} : {right})",
            f"({{a[7:0], r{rng.randrange(4)}[11:4]}} ^ ~{left})",
            f"mix({left}, {right})",
            f"(memory[b[3:0]] + {left})",
        ]
    )


def test(depth: int) -> str:
    return f"({value(depth)} {rng.choice(['==', '!=', '<', '>='])} {value(0)})"


def statement(depth: int) -> str:
    if depth == 0:
        return f"{rng.choice(['r0', 'r1', 'r2', 'r3', 'memory[a[3:0]]'])} <= {value(2)};"
    if rng.random() < 0.6:
        return f"if {test(1)} begin {statement(depth - 1)} {statement(0)} end else {statement(depth - 1)}"
    cases = " ".join(f"{n}: begin {statement(depth - 1)} state <= {rng.randrange(4)}; end" for n in range(3))
    return f"case (state) {cases} default: state <= 0; endcase"


for number in range(MODULES):
    print(f"""module m{number} #(parameter [15:0] K = 1) (input clock, input [15:0] a, b, output [15:0] y);
  reg [15:0] r0, r1, r2, r3, memory [0:15];
  reg [1:0] state;
  function automatic [15:0] mix(input [15:0] p, q); mix = (p << 1) ^ (q + K); endfunction
  always @(posedge clock) begin {statement(2)} end
  for (genvar i = 0; i < 2; i++) begin : half assign y[8 * i +: 8] = 8'({value(2)} >> i); end
endmodule""")
print(f"module top(input clock, input [15:0] w0, output [15:0] w{MODULES});")
for number in range(1, MODULES):
    print(f"  wire [15:0] w{number};")
for number in range(MODULES):
    ports = f"clock, w{number}, w{rng.randrange(number + 1)}, w{number + 1}"
    print(f"  m{number} #({rng.randrange(1, 99)}) u{number}({ports});")
print("endmodule")
