//! Enforces a sandbox's rules about paths with Landlock.
//!
//! Landlock only grants, and a grant covers all beneath it. So a folder with something hidden in it
//! gets no grant of its own, and each of its other entries gets one.

use std::{fs, io, path::Path};

use landlock::{
    ABI, Access as _, AccessFs, BitFlags, LandlockStatus, PathBeneath, Ruleset, RulesetAttr, RulesetCreated,
    RulesetCreatedAttr, RulesetStatus, Scope,
};

use super::open_path;
use crate::{
    Level, Sandbox, places,
    rules::{Access, Rules},
};

/// The newest Landlock version that is used. The `landlock` crate leaves out the rights that an older
/// kernel lacks, and `Mechanism::describe` tells the user what is then not enforced.
const NEWEST: ABI = ABI::V9;

fn ruleset() -> io::Result<RulesetCreated> {
    let ruleset = Ruleset::default().handle_access(AccessFs::from_all(NEWEST));
    let scoped = ruleset.and_then(|ruleset| ruleset.scope(Scope::from_all(NEWEST)));
    scoped.and_then(Ruleset::create).map_err(io::Error::other)
}

/// Returns the kernel's Landlock ABI version, if it has Landlock. Finding that out confines the calling
/// process.
pub fn probe() -> Option<u32> {
    match ruleset().ok()?.restrict_self().ok()?.landlock {
        LandlockStatus::Available { effective_abi, .. } => Some(effective_abi as u32),
        _ => None,
    }
}

/// Confines the calling process, and all that it starts, to the sandbox's paths.
pub fn restrict(sandbox: &Sandbox) -> io::Result<()> {
    let rules = sandbox.rules();
    let mut ruleset = ruleset()?;
    for entry in fs::read_dir("/")?.flatten() {
        match entry.file_name().to_str() {
            Some("dev") => {}
            // Root could otherwise set the kernel's own helper programs.
            Some("proc") => grant(&mut ruleset, &entry.path(), Access::Read)?,
            _ => grant_around_hidden(&mut ruleset, &rules, &entry.path())?,
        }
    }
    for (path, access) in rules.iter().skip(1) {
        if access != Access::Hidden {
            grant_around_hidden(&mut ruleset, &rules, path)?;
        }
    }
    let mut devices = places::devices(sandbox.level == Level::Standard);
    if sandbox.level == Level::Standard {
        devices.extend(["/dev/ptmx".into(), "/dev/pts".into()]);
    }
    for device in devices {
        grant(&mut ruleset, &device, Access::Write)?;
    }
    let status = ruleset.restrict_self().map_err(io::Error::other)?;
    if status.ruleset == RulesetStatus::NotEnforced {
        return Err(io::Error::other("Landlock is not enforced"));
    }
    Ok(())
}

/// Keeps the command from abstract Unix sockets and signals outside its sandbox, if the kernel can.
/// Namespaces do not cover those sockets where the network is shared. The ruleset handles no rights of
/// files, since that would keep a nested sandbox from mounting.
pub fn scope_if_offered() -> io::Result<()> {
    let ruleset = Ruleset::default().scope(Scope::from_all(NEWEST)).and_then(Ruleset::create);
    ruleset.and_then(RulesetCreated::restrict_self).map_err(io::Error::other)?;
    Ok(())
}

/// Grants what the rules allow at `path`, entry by entry if something beneath it is hidden.
fn grant_around_hidden(ruleset: &mut RulesetCreated, rules: &Rules, path: &Path) -> io::Result<()> {
    if !rules.hides_something_in(path) {
        return grant(ruleset, path, rules.at(path));
    }
    for entry in fs::read_dir(path).into_iter().flatten().flatten() {
        grant_around_hidden(ruleset, rules, &entry.path())?;
    }
    // A folder that this user cannot list may still lead to others that they can.
    if fs::read_dir(path).is_err() {
        let known_entries =
            rules.iter().filter_map(|(ruled, _)| ruled.strip_prefix(path).ok()?.iter().next());
        for name in known_entries.collect::<std::collections::BTreeSet<_>>() {
            grant_around_hidden(ruleset, rules, &path.join(name))?;
        }
    }
    Ok(())
}

fn grant(ruleset: &mut RulesetCreated, path: &Path, access: Access) -> io::Result<()> {
    let rights: BitFlags<AccessFs> = match access {
        Access::Hidden => return Ok(()),
        Access::Read => AccessFs::from_read(NEWEST),
        Access::Write => AccessFs::from_all(NEWEST),
    };
    // A path that cannot be opened gets no grant. It has usually been removed, or is a symbolic link, whose
    // target has a rule of its own.
    let Ok(descriptor) = open_path(path) else {
        return Ok(());
    };
    ruleset.add_rule(PathBeneath::new(descriptor, rights)).map_err(io::Error::other)?;
    Ok(())
}
