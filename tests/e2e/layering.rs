//! Checks on the source that the compiler does not make: imports point one way within a crate, and the engine
//! refers to no particular kind of stream, such as a session or a board.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::{Path, PathBuf},
};

use petgraph::{algo::tarjan_scc, graphmap::DiGraphMap};
use regex::Regex;

use crate::helpers::files;

/// The code of each source file under the folder, without its comments and its tests.
fn sources(folder: &str) -> BTreeMap<PathBuf, String> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("..").join(folder);
    let mut sources = BTreeMap::new();
    for (path, bytes) in files(&root) {
        let text = String::from_utf8(bytes).unwrap();
        let before_tests = text.split("#[cfg(test)]").next().unwrap();
        let code: Vec<_> = before_tests.lines().filter(|line| !line.trim_start().starts_with("//")).collect();
        sources.insert(path.strip_prefix(&root).unwrap().to_owned(), code.join("\n"));
    }
    sources
}

/// The first names of the paths that begin with `root`, including those in a group such as
/// `crate::{a, b::c}`.
fn names_under(root: &str, code: &str) -> BTreeSet<String> {
    let token = Regex::new(r"\w+|[{},]").unwrap();
    let mut names = BTreeSet::new();
    for rest in code.split(root).skip(1) {
        let mut depth = 0;
        let mut starts_path = true;
        for found in token.find_iter(rest) {
            match found.as_str() {
                "{" => depth += 1,
                "}" => depth -= 1,
                "," => starts_path = depth == 1,
                name if starts_path => {
                    names.insert(name.to_owned());
                    starts_path = false;
                }
                _ => {}
            }
            if depth == 0 {
                break;
            }
        }
    }
    names
}

#[test]
fn the_modules_of_the_services_import_each_other_in_no_cycle() {
    let mut imports: BTreeMap<String, BTreeSet<String>> = BTreeMap::new();
    for (path, code) in sources("actors/src") {
        let top = Path::new(path.iter().next().unwrap());
        let module = top.file_stem().unwrap().to_str().unwrap();
        if ["lib", "simulation", "tests"].contains(&module) {
            continue;
        }
        // These are the ways from a file to the root of its crate.
        let depth = path.iter().count() - usize::from(path.ends_with("mod.rs"));
        let used = imports.entry(module.to_owned()).or_default();
        used.extend(names_under("crate::", &code));
        used.extend(names_under(&"super::".repeat(depth), &code));
    }

    let mut graph = DiGraphMap::<&str, ()>::new();
    for (module, used) in &imports {
        for name in used {
            assert!(
                imports.contains_key(name),
                "{module} imports {name} through lib.rs; name its module instead"
            );
            graph.add_edge(module, name, ());
        }
    }
    assert!(graph.contains_edge("runtime", "tasks"), "the imports were not found");
    let cycles: Vec<_> = tarjan_scc(&graph).into_iter().filter(|modules| modules.len() > 1).collect();
    assert_eq!(cycles, Vec::<Vec<&str>>::new());
}

#[test]
fn the_engine_names_no_kind() {
    let kinds = Regex::new(concat!(
        r"\b(session|board|workflow|schedule|connection|server|settings)(::|/)",
        r"|(Session|Board|Workflow|Schedule|Connection|Server)[A-Z]",
        r"|StreamKind|\.kind\(\)|is_(session|board|workflow)|StreamName::(session|board|workflow|schedule|connection|server|settings)",
    ));
    let kinds = kinds.unwrap();
    let sources = sources("actors/engine/src");
    assert!(sources.contains_key(Path::new("engine.rs")));
    for (path, code) in sources {
        assert_eq!(kinds.find(&code).map(|found| found.as_str()), None, "in {}", path.display());
        for name in names_under("runstead_domain::", &code) {
            assert!(name.starts_with(char::is_uppercase), "{} uses the module {name}", path.display());
        }
    }
}
