//! Imports go one way, as the map in `docs/architecture.md` says.

use std::collections::{BTreeMap, BTreeSet};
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
    let flags: Vec<_> = respbench::internals::config::settings::all()
        .map(|setting| setting.id.to_string())
        .collect();
    let mut spelled = Vec::new();
    for file in below
        .iter()
        .flat_map(|layer| rust_files(&Path::new(ROOT).join("src").join(layer)))
    {
        // These files write other programs' flags.
        let starts_programs = [
            "spawn/command.rs",
            "spawn/options.rs",
            "spawn/settings.rs",
            "revisions/git.rs",
        ]
        .iter()
        .any(|name| file.ends_with(name));
        if starts_programs || file.to_string_lossy().contains("/tests") {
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
            // Advice may quote a command of redis-cli, whose flags are not ours to respell.
            .map(|line| line.split("redis-cli ").next().unwrap())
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

type ModulePath = Vec<String>;

/// Every path that a file's `use` lines name, from the crate's root, and whether it is exported again.
fn used_paths(source: &str, module: &[String]) -> Vec<(ModulePath, bool)> {
    let code = source.split("#[cfg(test)]\nmod tests {").next().unwrap();
    let mut paths = Vec::new();
    for (start, is_export) in [("\nuse ", false), ("\npub use ", true)] {
        for statement in code.split(start).skip(1) {
            let statement = statement.split(';').next().unwrap();
            let (stem, names) = statement.split_once('{').unwrap_or(("", statement));
            for name in names
                .split([',', '}'])
                .filter(|name| !name.trim().is_empty())
            {
                let mut path = module.to_vec();
                for step in format!("{stem}{}", name.trim()).split("::") {
                    match step {
                        "crate" => path.clear(),
                        "super" => drop(path.pop()),
                        _ => path.push(step.into()),
                    }
                }
                paths.push((path, is_export));
            }
        }
    }
    paths
}

/// The modules that cannot be put in an order in which each imports only earlier siblings.
fn in_circles(sources: &BTreeMap<ModulePath, String>) -> Vec<String> {
    let uses: Vec<_> = sources
        .iter()
        .flat_map(|(module, source)| {
            used_paths(source, module)
                .into_iter()
                .map(move |used| (module, used))
        })
        .collect();
    let exports: BTreeMap<_, _> = uses
        .iter()
        .filter(|(_, (_, is_export))| *is_export)
        .map(|(module, (path, _))| ([module, &path[path.len() - 1..]].concat(), path))
        .collect();
    let mut edges = BTreeSet::new();
    for (module, (path, _)) in &uses {
        let path = exports.get(path).copied().unwrap_or(path);
        let parting = module
            .iter()
            .zip(path)
            .position(|(own, other)| own != other);
        edges.extend(parting.map(|at| (module[..=at].join("/"), path[..=at].join("/"))));
    }
    loop {
        let (importers, imported): (BTreeSet<_>, BTreeSet<_>) = edges.iter().cloned().unzip();
        let before = edges.len();
        edges.retain(|(from, to)| imported.contains(from) && importers.contains(to));
        if edges.len() == before {
            return edges
                .into_iter()
                .map(|(from, to)| format!("{from} -> {to}"))
                .collect();
        }
    }
}

#[test]
fn a_circle_is_found_through_an_export() {
    let sources = [
        ("a", "\npub use b::B;"),
        ("a/b", "\nuse super::c::{C, D};"),
        ("a/c", "\nuse crate::a::B;"),
    ];
    let sources =
        sources.map(|(path, source)| (path.split('/').map(String::from).collect(), source.into()));
    assert_eq!(in_circles(&sources.into()), ["a/b -> a/c", "a/c -> a/b"]);
}

#[test]
fn siblings_import_each_other_without_a_circle() {
    let src = Path::new(ROOT).join("src");
    let read = |file: PathBuf| {
        let path = file.strip_prefix(&src).unwrap().with_extension("");
        let names = path.iter().map(|name| name.to_str().unwrap().to_owned());
        (
            names.filter(|name| name != "mod").collect(),
            fs::read_to_string(&file).unwrap(),
        )
    };
    let mut sources: BTreeMap<ModulePath, _> = rust_files(&src).into_iter().map(read).collect();
    sources.retain(|module, _| !module.contains(&"tests".into()));
    let circles = in_circles(&sources);
    assert!(circles.is_empty(), "{circles:#?}");
}
