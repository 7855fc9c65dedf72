//! Where `rbolt structurize` refuses to write.

use crate::common::require;
use crate::folder_with;

#[test]
fn a_listing_neither_replaces_code_nor_takes_its_extension() {
    require(&["clang", "ld.lld", "llvm-objcopy", "glslang"]);
    let folder = folder_with(&["kernels.cl", "scan.comp"]);
    folder.shell(
        "clang --target=amdgcn-amd-amdhsa -mcpu=gfx90a -nogpulib -O2 -cl-std=CL2.0 kernels.cl -o k.hsaco
         llvm-objcopy -O binary -j .text k.hsaco k.gcn
         glslang --target-env vulkan1.1 scan.comp -o a.spv
         cp k.hsaco other; cp k.gcn raw.txt; cp a.spv shader; ln -s k.hsaco link.txt",
    );
    for (arguments, cause) in [
        ("k.hsaco -o k.hsaco", "would replace the shader"),
        ("k.hsaco -o link.txt", "would replace the shader"),
        ("k.hsaco -o new.hsaco", "a .hsaco file"),
        ("k.hsaco -o new.CO --emit json", "a .co file"),
        ("k.hsaco -o libnew.so.1.2", "a .so file"),
        ("k.hsaco -o other", "would replace this binary file"),
        ("k.hsaco -o raw.txt", "would replace this binary file"),
        ("k.hsaco -o shader", "would replace this binary file"),
        ("k.gcn --target gfx90a -o new.gcn", "a .gcn file"),
        ("a.spv -o new.spv --emit tree", "a .spv file"),
        ("a.spv -o k.hsaco", "the output is SPIR-V"),
        ("a.spv -o other", "SPIR-V would replace"),
    ] {
        folder.assert_refuses(&format!("rbolt structurize {arguments}"), cause);
    }
    folder.shell(
        "for again in 1 2; do
           rbolt structurize k.hsaco -o listing; rbolt structurize k.hsaco -o k.hsaco.out
           rbolt structurize a.spv -o shader
         done",
    );
}
