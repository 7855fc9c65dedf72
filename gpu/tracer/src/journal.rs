//! The file in which a traced process leaves its records for `rbolt gpu trace`.
//!
//! It is only ever appended to, so whatever was written survives however the process ends. A record
//! is three 32-bit words (kind, how many numbers, how many texts), then the 64-bit numbers, then
//! each text after its 32-bit length. All are little-endian.

use std::fs::File;
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use super::lock;

pub const VERSION: u64 = 1;
/// The variable that names the folder for journals. Without it the tracer does nothing.
pub const FOLDER_VARIABLE: &str = "RBOLT_TRACE_FOLDER";
/// The variable that asks for completion signals in device memory.
pub const DEVICE_SIGNALS_VARIABLE: &str = "RBOLT_TRACE_DEVICE_SIGNALS";
pub const EXTENSION: &str = "journal";
/// A file with this extension appears beside a journal that could not be written in full.
pub const FAILURE_EXTENSION: &str = "failed";

// Each kind of record, with its numbers; then its texts.
/// Version, process id, parent's id; command line.
pub const PROCESS: u32 = 1;
/// Handle, node, device type; name, product name.
pub const AGENT: u32 = 2;
/// Id, agent's handle, load base, load size, load delta; URI, the copy's file name or nothing.
pub const CODE_OBJECT: u32 = 3;
/// Id, code object, descriptor, argument size and alignment, group and private size; symbol.
pub const KERNEL: u32 = 4;
/// Id, agent's handle, queue, thread, start, end, kernel, private and group size, workgroup, grid.
pub const DISPATCH: u32 = 5;
/// None; something that the user should know.
pub const NOTE: u32 = 6;
/// None; why nothing was traced.
pub const REFUSAL: u32 = 7;
/// Dispatches submitted, device signals used, device signals set aside.
pub const END: u32 = 8;

pub fn encode(output: &mut Vec<u8>, kind: u32, numbers: &[u64], texts: &[&str]) {
    for word in [kind, numbers.len() as u32, texts.len() as u32] {
        output.extend(word.to_le_bytes());
    }
    for number in numbers {
        output.extend(number.to_le_bytes());
    }
    for text in texts {
        output.extend((text.len() as u32).to_le_bytes());
        output.extend(text.as_bytes());
    }
}

#[derive(Default)]
pub struct Record {
    pub kind: u32,
    pub numbers: Vec<u64>,
    pub texts: Vec<String>,
}

impl Record {
    /// Replaces this record with the next. At the end of the file, which may cut a record short,
    /// the error is `UnexpectedEof`.
    pub fn read(&mut self, input: &mut impl Read) -> io::Result<()> {
        fn bytes<const N: usize>(input: &mut impl Read) -> io::Result<[u8; N]> {
            let mut bytes = [0; N];
            input.read_exact(&mut bytes).map(|()| bytes)
        }
        self.kind = u32::from_le_bytes(bytes(input)?);
        let numbers = u32::from_le_bytes(bytes(input)?);
        let texts = u32::from_le_bytes(bytes(input)?);
        self.numbers.clear();
        self.texts.clear();
        for _ in 0..numbers {
            self.numbers.push(u64::from_le_bytes(bytes(input)?));
        }
        for _ in 0..texts {
            let length = u32::from_le_bytes(bytes(input)?);
            let mut text = Vec::new();
            if input.by_ref().take(length.into()).read_to_end(&mut text)? < length as usize {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
            self.texts.push(String::from_utf8_lossy(&text).into_owned());
        }
        Ok(())
    }
}

pub struct Journal {
    pub path: PathBuf,
    /// `None` after a failed write, since nothing could be read past a partial record.
    file: Mutex<Option<File>>,
}

impl Journal {
    /// A process may start the runtime several times, or replace itself and keep its id.
    pub fn create(folder: &Path) -> io::Result<Self> {
        let mut serial = 0;
        loop {
            let path = folder.join(format!("{}_{serial}.{EXTENSION}", std::process::id()));
            match File::create_new(&path) {
                Err(error) if error.kind() == io::ErrorKind::AlreadyExists => serial += 1,
                file => {
                    return Ok(Self {
                        path,
                        file: Mutex::new(Some(file?)),
                    });
                }
            }
        }
    }

    pub fn append(&self, records: &[u8]) {
        let mut file = lock(&self.file);
        if file
            .as_mut()
            .is_some_and(|file| file.write_all(records).is_err())
        {
            *file = None;
            // An empty file can be made even on a full disk.
            let _ = File::create(self.path.with_extension(FAILURE_EXTENSION));
        }
    }

    pub fn add(&self, kind: u32, numbers: &[u64], texts: &[&str]) {
        let mut record = Vec::new();
        encode(&mut record, kind, numbers, texts);
        self.append(&record);
    }

    pub fn note(&self, message: &str) {
        self.add(NOTE, &[], &[message]);
    }
}
