//! What a file has besides its content.

use std::ffi::OsString;
use std::fs::{File, Metadata, Permissions};
use std::io;
use std::os::unix::fs::{MetadataExt, PermissionsExt, fchown};
use std::path::Path;

use xattr::FileExt;

use crate::messages::warn;

const SET_USER_ID: u32 = 0o4000;
const SET_GROUP_ID: u32 = 0o2000;
const OWNER_WRITES: u32 = 0o200;
const ACCESS_LIST: &str = "system.posix_acl_access";
/// These vouch for the old content.
const SIGNATURES: [&str; 2] = ["security.ima", "security.evm"];

pub struct Attributes {
    user: u32,
    group: u32,
    pub mode: u32,
    /// Capabilities, access lists, security labels and the user's own.
    extended: Vec<(OsString, Vec<u8>)>,
}

impl Attributes {
    pub fn of(path: &Path, metadata: &Metadata) -> Self {
        let names = xattr::list(path).into_iter().flatten();
        let extended = names
            .filter(|name| !SIGNATURES.iter().any(|signature| name == signature))
            .filter_map(|name| Some((name.clone(), xattr::get(path, name).ok()??)));
        Self {
            user: metadata.uid(),
            group: metadata.gid(),
            mode: metadata.mode(),
            extended: extended.collect(),
        }
    }

    /// What only root may give is left out, with a warning about `name`.
    pub fn give_to(&self, file: &File, name: &Path) -> io::Result<()> {
        let lost = self.try_giving(file)?;
        if !lost.is_empty() {
            warn(&format!(
                "{}: its {} could not be kept; that takes root",
                name.display(),
                lost.join(" and ")
            ));
        }
        Ok(())
    }

    /// Gives the names of those that had to be left out.
    pub fn try_giving(&self, file: &File) -> io::Result<Vec<String>> {
        let (mut mode, mut lost) = (self.mode & 0o7777, Vec::new());
        // A change of owner takes away capabilities and set-user-ID, so it comes first.
        let now = file.metadata()?;
        if now.uid() != self.user && fchown(file, Some(self.user), None).is_err() {
            mode &= !SET_USER_ID;
            lost.push("owner".into());
        }
        if now.gid() != self.group && fchown(file, None, Some(self.group)).is_err() {
            mode &= !SET_GROUP_ID;
            lost.push("group".into());
        }
        if now.mode() & OWNER_WRITES == 0 {
            file.set_permissions(Permissions::from_mode(now.mode() | OWNER_WRITES))?;
        }
        // The folder may have given it one.
        let _ = file.remove_xattr(ACCESS_LIST);
        for (key, value) in &self.extended {
            let has_it = file
                .get_xattr(key)
                .is_ok_and(|it| it.as_ref() == Some(value));
            if !has_it && file.set_xattr(key, value).is_err() {
                lost.push(key.to_string_lossy().into_owned());
            }
        }
        if file.metadata()?.mode() & 0o7777 != mode
            && file.set_permissions(Permissions::from_mode(mode)).is_err()
        {
            lost.push("mode".into());
        }
        Ok(lost)
    }
}
