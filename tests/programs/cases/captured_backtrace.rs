// The standard library drops a backtrace's frames up to the one whose function captured it, which it knows by address.
//@ architecture: x86-64
//@ compiler: gcc
//@ linker: bfd lld
//@ link: pie
//@ code: O2
//@ after: as-is
//@ build: [!relocs] rustc --edition 2021 -O -Clink-arg=-fuse-ld=$LINKER $SOURCE -o app
//@ build: [relocs] rustc --edition 2021 -O -Clink-arg=-fuse-ld=$LINKER -Clink-arg=-Wl,-q $SOURCE -o app

fn main() {
    let trace = std::backtrace::Backtrace::force_capture().to_string();
    println!("{}", trace.lines().next().unwrap());
}
