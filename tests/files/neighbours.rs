//! Tables of code addresses that other tools read. Those of DWARF have their own tests.

use std::collections::BTreeMap;

use crate::common::address_map;
use crate::common::{Folder, new_binutils, project_path, require};
use crate::with_app;

/// libdw, and so perf, takes the first of the two that it meets.
#[test]
fn the_search_table_comes_before_the_unwind_entries() {
    let names = with_app("")
        .shell("rbolt -q app -o out --shuffle 1; readelf -SW out | grep -oE ' [.]eh_frame[a-z_]*'");
    assert_eq!(names, " .eh_frame_hdr\n .eh_frame\n");
}

/// The rule that holds from each address on, as readelf prints it. An empty one ends a function.
fn sframe_rules(folder: &Folder, readelf: &str, file: &str) -> BTreeMap<u64, String> {
    let (mut rules, hex) = (BTreeMap::new(), |text: &str| u64::from_str_radix(text, 16));
    // A PLT's rows repeat, and have offsets in place of addresses.
    let mut is_repeating = false;
    let function = regex::Regex::new(r"pc = 0x(\w+), size = (\d+)").unwrap();
    for line in folder.shell(&format!("{readelf} --sframe {file}")).lines() {
        let words: Vec<_> = line.split_whitespace().collect();
        if let Some(found) = function.captures(line) {
            let end = hex(&found[1]).unwrap() + found[2].parse::<u64>().unwrap();
            rules.entry(end).or_default();
            is_repeating = false;
        } else if line.contains("STARTPC[m]") {
            is_repeating = true;
        } else if let Some(Ok(address)) = words
            .first()
            .filter(|word| word.len() == 16 && !is_repeating)
            .map(|word| hex(word))
        {
            rules.insert(address, words[1..].join(" "));
        }
    }
    rules
}

#[test]
fn sframe_gives_each_copied_instruction_the_rule_of_its_origin() {
    for tools in ["/usr/bin", &new_binutils()] {
        for flags in ["", "-fno-omit-frame-pointer -no-pie"] {
            let folder = with_app(&format!("-B{tools} -Wa,--gsframe {flags}"));
            assert_eq!(
                folder
                    .shell("rbolt app -o out --shuffle 1 2>&1 > /dev/null; cmp <(./app) <(./out)"),
                ""
            );
            let readelf = format!("{tools}/readelf");
            let [old, new] = ["app", "out"].map(|file| sframe_rules(&folder, &readelf, file));
            let rule = |rules: &BTreeMap<u64, String>, address| {
                rules
                    .range(..=address)
                    .next_back()
                    .map(|it| it.1.clone())
                    .unwrap_or_default()
            };
            folder.shell("objcopy --dump-section .note.rbolt=note out unused");
            let origins = address_map::read(&folder.read("note")).origins;
            let copied = || origins.iter().filter(|origin| origin.is_copied);
            for origin in copied() {
                assert_eq!(
                    rule(&new, origin.new),
                    rule(&old, origin.old),
                    "{:#x}",
                    origin.old
                );
                assert_eq!(rule(&new, origin.old), rule(&old, origin.old));
            }
            assert!(copied().filter(|it| !rule(&new, it.new).is_empty()).count() > 100);
            let segments = folder.shell(&format!(
                "{readelf} -lW out | grep -cE '^ +[0-9]+ +[.]sframe $'"
            ));
            assert_eq!(segments, "1\n");
        }
    }
}

#[test]
fn an_sframe_that_a_linker_only_joined_gets_a_warning() {
    let folder = Folder::new();
    folder.write("a.c", "int f(int x) { return x ? x * 3 : 7; }");
    folder.write("b.c", "int f(int); int main(int c) { return f(c) != 3; }");
    let printed = folder.shell("gcc -O2 -Wa,--gsframe -fuse-ld=gold a.c b.c -o app; rbolt app -o out --shuffle 1 2>&1; ./out");
    assert!(
        printed.contains(".sframe describes only the old code"),
        "{printed}"
    );
}

/// As Fedora's packages have them: the symbols that aren't exported, compressed, in a stripped file.
#[test]
fn embedded_symbols_name_the_copies() {
    require(&["gdb", "xz", "eu-addr2line"]);
    let folder = Folder::new();
    folder.write(
        "app.c",
        "__attribute__((noipa)) static int hidden(int x) { if (x) __builtin_trap(); return 3; }
        __attribute__((noipa)) int exported(int x) { return x ? hidden(x) + 1 : 9; }
        int main(int count) { return exported(count) + 1; }",
    );
    let printed = folder.shell(
        "gcc -O1 -rdynamic app.c -o app; objcopy --only-keep-debug app mini; objcopy -S -K hidden mini; xz mini
        strip app; objcopy --add-section .gnu_debugdata=mini.xz app
        rbolt app -o out --shuffle 1 --report=report.json 2>&1 > /dev/null
        gdb -nx -batch -ex run -ex bt out 2>&1 | sed -nE 's/^#.* in ([a-z?]+).*/\\1/p'",
    );
    assert_eq!(printed, "hidden\nexported\nmain\n");
    let report = folder.json("report.json");
    let mut functions = report["functions"].as_array().unwrap().iter();
    assert!(functions.any(|function| function["name"] == "hidden"));
    let name = folder.shell(
        "objcopy --dump-section .gnu_debugdata=new.xz out unused; xz -d new.xz
        eu-addr2line -Se out 0x$(nm new | awk '$3 == \"hidden\" { print $1 }')",
    );
    assert!(name.starts_with("hidden\n"), "{name}");
}

#[test]
fn linkers_see_only_the_old_exports() {
    let folder = Folder::new();
    folder.compile(
        "gcc",
        "tests/programs/cases/exported_names.c",
        "-O2 -fPIC -shared",
        "old.so",
    );
    folder.shell(
        "rbolt old.so -o libnew.so --shuffle 1; cmp <(nm -D old.so) <(nm -D libnew.so)
        for linker in bfd gold lld mold; do
            gcc -fuse-ld=$linker -L. -lnew -Wl,-rpath,$PWD -o app; ./app | grep -c outer | grep -x 13
        done",
    );
}

#[test]
fn a_debian_package_has_the_lines_of_the_new_code() {
    require(&["dpkg-buildpackage", "dh", "dwz", "gdb"]);
    let folder = Folder::new();
    folder.shell(&format!(
        "mkdir -p source/debian; cd source; cp {0}/primes.c .; cp {0}/debian/* debian
        printf 'primes (1) unstable; urgency=low\\n\\n  * First.\\n\\n -- A <a@invalid>  Mon, 01 Jan 2024 00:00:00 +0000\\n' \
            > debian/changelog
        printf 'Source: primes\\nMaintainer: A <a@invalid>\\nBuild-Depends: debhelper-compat (= 13)\\n\\n' > debian/control
        printf 'Package: primes\\nArchitecture: any\\nDescription: counts primes\\n' >> debian/control
        printf 'primes: primes.c\\n' > Makefile; echo 'primes usr/bin' > debian/install
        dpkg-buildpackage -b -us -uc > ../log 2>&1 || {{ cat ../log; exit 1; }}
        cd ..; for package in *.deb; do dpkg-deb -x $package root; done",
        project_path("integrations").display()
    ));
    let log = String::from_utf8(folder.read("log")).unwrap();
    assert!(log.contains("dh_dwz") && !log.contains("dwz: "), "{log}");
    let session = folder.shell(
        "gdb -nx -batch -iex \"set debug-file-directory $PWD/root/usr/lib/debug\" \
            -ex 'break main' -ex 'run 100' -ex 'info symbol $pc' -ex continue root/usr/bin/primes 2>&1",
    );
    for expected in ["at ./primes.c:", "in section .text.hot", "\n25\n"] {
        assert!(session.contains(expected), "{session}");
    }
}

#[test]
fn a_program_that_lists_its_exports_sees_each_once() {
    let folder = Folder::new();
    folder.write(
        "app.c",
        r#"#include <link.h>
        #include <stdio.h>
        #include <string.h>
        void test_a(void) { puts("a"); }
        void test_b(void) { puts("b"); }
        int main(void) {
          void *tables[DT_SYMTAB + 1];
          for (ElfW(Dyn) *it = _DYNAMIC; it->d_tag; it++) if (it->d_tag <= DT_SYMTAB) tables[it->d_tag] = (void *)it->d_un.d_ptr;
          ElfW(Sym) *symbol = tables[DT_SYMTAB];
          for (unsigned left = ((unsigned *)tables[DT_HASH])[1]; left--; symbol++)
            if (symbol->st_shndx && !strncmp((char *)tables[DT_STRTAB] + symbol->st_name, "test_", 5))
              ((void (*)(void))(_r_debug.r_map->l_addr + symbol->st_value))();
        }"#,
    );
    for style in ["sysv", "both"] {
        let printed = folder.shell(&format!(
            "gcc -O2 -rdynamic -Wl,--hash-style={style} app.c -o app; rbolt -q app -o out --shuffle 1; ./out | sort"
        ));
        assert_eq!(printed, "a\nb\n");
    }
}
