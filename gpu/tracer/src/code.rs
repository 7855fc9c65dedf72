//! Records code objects and their kernels' names as they are loaded.

use std::collections::HashMap;
use std::fs::File;
use std::sync::Mutex;

use super::hsa::{
    self, Api, GetInfo, Handle, Pointer, SUCCESS, Status, VisitInExecutable, info, text_info,
};
use super::journal::{self, Journal};
use super::{lock, system};

const LOADER_EXTENSION: u16 = 0x201;

// Attributes of a loaded code object.
const OBJECT_AGENT: u32 = 3;
const OBJECT_MEMORY_BASE: u32 = 5;
const OBJECT_MEMORY_SIZE: u32 = 6;
const OBJECT_LOAD_DELTA: u32 = 8;
const OBJECT_LOAD_BASE: u32 = 9;
const OBJECT_LOAD_SIZE: u32 = 10;
const OBJECT_URI_LENGTH: u32 = 11;
const OBJECT_URI: u32 = 12;

// Attributes of a symbol.
const SYMBOL_KIND: u32 = 0;
const SYMBOL_NAME_LENGTH: u32 = 1;
const SYMBOL_NAME: u32 = 2;
/// The arguments' size and alignment, then the group and private segments' sizes.
const SYMBOL_SIZES: [u32; 4] = [11, 12, 13, 14];
const SYMBOL_KERNEL_OBJECT: u32 = 22;
const KIND_KERNEL: u32 = 1;

/// `hsa_ven_amd_loader_1_01_pfn_t`.
#[repr(C)]
#[derive(Default)]
struct Loader {
    unused: [usize; 3],
    iterate_objects: Option<unsafe extern "C" fn(Handle, VisitInExecutable, Pointer) -> Status>,
    object_get_info: Option<GetInfo>,
}

#[derive(Default)]
pub struct Code(Mutex<Known>);

#[derive(Default)]
struct Known {
    /// Ids by descriptor address. A later executable may reuse an address, and then replaces it.
    kernels: HashMap<u64, u64>,
    last_kernel: u64,
    last_object: u64,
}

impl Known {
    fn add_kernel(&mut self, descriptor: u64) -> u64 {
        self.last_kernel += 1;
        self.kernels.insert(descriptor, self.last_kernel);
        self.last_kernel
    }
}

/// Whether the bytes that a URI names will be gone when the process ends.
fn is_transient(uri: &str) -> bool {
    !uri.starts_with("file://") || uri.starts_with("file:///memfd") || uri.contains("deleted")
}

impl Code {
    pub fn kernel_id(&self, descriptor: u64, journal: &Journal) -> u64 {
        let mut known = lock(&self.0);
        known.kernels.get(&descriptor).copied().unwrap_or_else(|| {
            let id = known.add_kernel(descriptor);
            let name = format!("unknown kernel at {descriptor:#x}");
            journal.add(journal::KERNEL, &[id, 0, descriptor, 0, 0, 0, 0], &[&name]);
            id
        })
    }

    /// # Safety
    /// `executable` is live and frozen.
    pub unsafe fn record(&self, api: &Api, executable: Handle, journal: &Journal) {
        // SAFETY: the handles come from the live executable, and each attribute has the type that
        // the runtime's header gives it.
        unsafe {
            let objects = self.record_objects(api, executable, journal);
            let get = api.symbol_get_info;
            let mut records = Vec::new();
            for symbol in
                hsa::list(|list| (api.iterate_symbols)(executable, hsa::push_second, list))
            {
                if info::<u32>(get, symbol, SYMBOL_KIND) != KIND_KERNEL {
                    continue;
                }
                let name = text_info(
                    get,
                    symbol,
                    SYMBOL_NAME,
                    info(get, symbol, SYMBOL_NAME_LENGTH),
                );
                let descriptor = info(get, symbol, SYMBOL_KERNEL_OBJECT);
                let object = objects
                    .iter()
                    .find(|(_, range)| range.contains(&descriptor));
                let id = lock(&self.0).add_kernel(descriptor);
                let mut numbers = vec![id, object.map_or(0, |(id, _)| *id), descriptor];
                numbers.extend(SYMBOL_SIZES.map(|size| u64::from(info::<u32>(get, symbol, size))));
                journal::encode(&mut records, journal::KERNEL, &numbers, &[&name]);
            }
            journal.append(&records);
        }
    }

    /// Returns each code object's id and addresses.
    unsafe fn record_objects(
        &self,
        api: &Api,
        executable: Handle,
        journal: &Journal,
    ) -> Vec<(u64, std::ops::Range<u64>)> {
        let mut loader = Loader::default();
        let mut objects = Vec::new();
        // SAFETY: as in `record`.
        unsafe {
            let status = (api.get_extension_table)(
                LOADER_EXTENSION,
                1,
                size_of::<Loader>(),
                (&raw mut loader).cast(),
            );
            let (SUCCESS, Some(iterate), Some(get)) =
                (status, loader.iterate_objects, loader.object_get_info)
            else {
                journal
                    .note("the runtime has no loader extension, so code objects are not recorded");
                return objects;
            };
            for object in hsa::list(|list| iterate(executable, hsa::push_second, list)) {
                let id = {
                    let mut known = lock(&self.0);
                    known.last_object += 1;
                    known.last_object
                };
                let number = |attribute| info::<u64>(get, object, attribute);
                let uri = text_info(
                    get,
                    object,
                    OBJECT_URI,
                    info(get, object, OBJECT_URI_LENGTH),
                );
                let copy = match is_transient(&uri) {
                    true => copy(
                        id,
                        number(OBJECT_MEMORY_BASE),
                        number(OBJECT_MEMORY_SIZE),
                        journal,
                    ),
                    false => String::new(),
                };
                let (base, size) = (number(OBJECT_LOAD_BASE), number(OBJECT_LOAD_SIZE));
                let numbers = [
                    id,
                    number(OBJECT_AGENT),
                    base,
                    size,
                    number(OBJECT_LOAD_DELTA),
                ];
                journal.add(journal::CODE_OBJECT, &numbers, &[&uri, &copy]);
                objects.push((id, base..base.saturating_add(size)));
            }
        }
        objects
    }
}

/// Saves a code object beside the journal, and returns the file's name, or nothing.
fn copy(id: u64, address: u64, size: u64, journal: &Journal) -> String {
    if size == 0 {
        return String::new();
    }
    let run = journal
        .path
        .file_stem()
        .unwrap_or_default()
        .to_string_lossy();
    let name = format!("{run}_code_object_id_{id}.out");
    let file = File::create(journal.path.with_file_name(&name));
    match file.and_then(|file| system::write_memory(&file, address, size)) {
        Ok(()) => name,
        Err(error) => {
            journal.note(&format!("can't copy a code object from memory: {error}"));
            String::new()
        }
    }
}
