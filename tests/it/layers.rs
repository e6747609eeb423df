//! Imports go one way, as the map in `docs/architecture.md` says.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

const ROOT: &str = env!("CARGO_MANIFEST_DIR");
/// `plan` defines these, but a macro is imported from the crate's root.
const MACROS: [&str; 2] = ["choices", "stored_as_text"];

/// The modules in the first column of the map, from the top.
fn layers() -> Vec<String> {
    let page = fs::read_to_string(Path::new(ROOT).join("docs/architecture.md")).unwrap();
    let map = page
        .split("\n## ")
        .find(|section| section.starts_with("The map"))
        .unwrap();
    let names = map
        .lines()
        .filter_map(|row| row.strip_prefix("| `")?.split(['/', '.']).next());
    names.map(String::from).collect()
}

fn rust_files(path: &Path) -> Vec<PathBuf> {
    if path.is_dir() {
        return path
            .read_dir()
            .unwrap()
            .flat_map(|entry| rust_files(&entry.unwrap().path()))
            .collect();
    }
    Vec::from_iter(
        path.extension()
            .is_some_and(|extension| extension == "rs")
            .then(|| path.to_owned()),
    )
}

/// What a file names at the crate's root. The file lies `depth` modules below the root.
fn imports(source: &str, depth: usize) -> BTreeSet<&str> {
    let first_name = |path| {
        str::split(path, |c: char| !c.is_alphanumeric() && c != '_')
            .next()
            .unwrap()
    };
    let to_root = format!("use {}", "super::".repeat(depth));
    let absolute = source.split("crate::").skip(1);
    let relative = source
        .lines()
        .filter_map(|line| line.trim_start_matches("pub ").strip_prefix(&to_root));
    absolute
        .chain(relative)
        .map(first_name)
        .filter(|name| !MACROS.contains(name))
        .collect()
}

#[test]
fn an_import_is_found_however_it_is_spelled() {
    let source = "use crate::plan::Plan;\npub use super::super::cli;\nuse super::sibling;\nlet a = crate::engine::b();";
    assert_eq!(
        Vec::from_iter(imports(source, 2)),
        ["cli", "engine", "plan"]
    );
}

#[test]
fn no_module_imports_from_one_above_it() {
    let layers = layers();
    let src = Path::new(ROOT).join("src");
    let mut upward = Vec::new();
    for file in rust_files(&src) {
        let path = file.strip_prefix(&src).unwrap().with_extension("");
        let modules: Vec<_> = path
            .iter()
            .map(|name| name.to_str().unwrap())
            .filter(|&name| name != "mod")
            .collect();
        if modules == ["lib"] || modules == ["main"] {
            continue;
        }
        let place = layers.iter().position(|layer| layer == modules[0]);
        let allowed = &layers[place.unwrap_or_else(|| panic!("the map lacks {}", modules[0]))..];
        for import in imports(&fs::read_to_string(&file).unwrap(), modules.len()) {
            if !allowed.iter().any(|layer| layer == import) {
                upward.push(format!("src/{}.rs imports crate::{import}", path.display()));
            }
        }
    }
    assert!(upward.is_empty(), "{upward:#?}");
}

#[test]
fn only_the_command_lines_own_modules_spell_a_setting_as_a_flag() {
    let layers = layers();
    let below = &layers[layers.iter().position(|layer| layer == "config").unwrap() + 1..];
    let flags: Vec<_> = respbench::config::settings::all()
        .map(|setting| setting.id.to_string())
        .collect();
    let mut spelled = Vec::new();
    for file in below
        .iter()
        .flat_map(|layer| rust_files(&Path::new(ROOT).join("src").join(layer)))
    {
        // The spawner writes other programs' flags.
        if file.ends_with("spawn/command.rs") || file.to_string_lossy().contains("/tests") {
            continue;
        }
        let source = fs::read_to_string(&file).unwrap();
        let code = source
            .split("#[cfg(test)]\nmod tests {")
            .next()
            .unwrap()
            .lines();
        let words = code
            .filter(|line| !line.trim_start().starts_with("//"))
            .flat_map(|line| line.split(|c: char| !c.is_alphanumeric() && c != '-'));
        spelled.extend(
            words
                .filter(|word| flags.iter().any(|flag| flag == word))
                .map(|word| format!("{word} in {}", file.display())),
        );
    }
    assert!(
        spelled.is_empty(),
        "name these through plan::setting: {spelled:#?}"
    );
}
