// A small processor, for a synthesizer to work on.
module alu(input [2:0] kind, input [15:0] a, b, output reg [15:0] result);
  always @* case (kind)
    0: result = a + b;
    1: result = a - b;
    2: result = a * b;
    3: result = a << b[3:0];
    4: result = $signed(a) < $signed(b);
    default: result = a ^ b;
  endcase
endmodule

module core(input clock, reset, input [15:0] word, output reg [15:0] address);
  reg [15:0] registers[0:15];
  reg [1:0] state;
  wire [15:0] result;
  alu unit(word[14:12], registers[word[7:4]], registers[word[3:0]], result);
  always @(posedge clock)
    if (reset) {state, address} <= 0;
    else case (state)
      0: state <= word[15] ? 2 : 1;
      1: begin registers[word[11:8]] <= result; address <= address + 1; state <= 0; end
      2: begin address <= result ? address + word[11:8] : address + 1; state <= 0; end
    endcase
endmodule
