//! Reads the kernel's settings that change how fast a machine is: the frequency governor, turbo, huge pages and
//! address randomisation.
//!
//! Each function reads the sysfs or procfs under `root`, and returns nothing if the kernel does not tell.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use super::cpu_layout::cpu_folder;

/// The bit of a process's personality that `setarch -R` sets.
const ADDR_NO_RANDOMIZE: u32 = 0x0004_0000;

fn read(file: PathBuf) -> Option<String> {
    let text = fs::read_to_string(file).ok()?;
    Some(text.trim().to_owned()).filter(|text| !text.is_empty())
}

/// Lists the distinct values that these CPUs have, with commas between them.
fn of_cpus(cpus: &[usize], value: impl Fn(usize) -> Option<String>) -> Option<String> {
    let distinct: BTreeSet<_> = cpus.iter().filter_map(|&cpu| value(cpu)).collect();
    (!distinct.is_empty()).then(|| Vec::from_iter(distinct).join(", "))
}

pub fn governor(root: &Path, cpus: &[usize]) -> Option<String> {
    of_cpus(cpus, |cpu| {
        read(cpu_folder(root, cpu).join("cpufreq/scaling_governor"))
    })
}

/// Whether turbo is `on` or `off`. Drivers have a switch for the machine, one for each CPU or both, and any of them
/// turns it off.
pub fn turbo(root: &Path, cpus: &[usize]) -> Option<String> {
    let is_set = |file| read(file).map(|value| value != "0");
    let of_machine = [
        is_set(root.join("sys/devices/system/cpu/intel_pstate/no_turbo")).map(|is_off| !is_off),
        is_set(root.join("sys/devices/system/cpu/cpufreq/boost")),
    ];
    of_cpus(cpus, |cpu| {
        let own = is_set(cpu_folder(root, cpu).join("cpufreq/boost"));
        let switches = of_machine.into_iter().chain([own]).flatten();
        let is_on = switches.reduce(|a, b| a && b)?;
        Some(if is_on { "on" } else { "off" }.into())
    })
}

/// When the kernel gives transparent huge pages: `always`, `madvise` or `never`.
pub fn huge_pages(root: &Path) -> Option<String> {
    let choices = read(root.join("sys/kernel/mm/transparent_hugepage/enabled"))?;
    Some(choices.split_once('[')?.1.split_once(']')?.0.into())
}

/// How addresses are randomised for this process and those that it starts: `off`, `partial` or `full`.
pub fn address_randomisation(root: &Path) -> Option<String> {
    let personality =
        read(root.join("proc/self/personality")).and_then(|it| u32::from_str_radix(&it, 16).ok());
    if personality.is_some_and(|bits| bits & ADDR_NO_RANDOMIZE != 0) {
        return Some("off".into());
    }
    let level = match read(root.join("proc/sys/kernel/randomize_va_space"))?.as_str() {
        "0" => "off",
        "1" => "partial",
        _ => "full",
    };
    Some(level.into())
}

#[cfg(test)]
mod tests {
    use tempfile::TempDir;

    use super::*;

    /// Makes a root folder with these files. A path that starts with `cpu/` lies where sysfs has its CPUs.
    fn root(files: &[(&str, &str)]) -> TempDir {
        let root = TempDir::new().unwrap();
        for (path, text) in files {
            let file = match path.starts_with("cpu/") {
                true => root.path().join("sys/devices/system").join(path),
                false => root.path().join(path),
            };
            fs::create_dir_all(file.parent().unwrap()).unwrap();
            fs::write(file, format!("{text}\n")).unwrap();
        }
        root
    }

    #[test]
    fn what_the_kernel_does_not_tell_is_unknown() {
        let root = root(&[("proc/self/personality", "00000000")]);
        assert_eq!(governor(root.path(), &[0]), None);
        assert_eq!(turbo(root.path(), &[0]), None);
        assert_eq!(huge_pages(root.path()), None);
        assert_eq!(address_randomisation(root.path()), None);
    }

    #[test]
    fn the_governors_are_those_of_the_cpus_in_use() {
        let root = root(&[
            ("cpu/cpu0/cpufreq/scaling_governor", "powersave"),
            ("cpu/cpu1/cpufreq/scaling_governor", "performance"),
            ("cpu/cpu2/cpufreq/scaling_governor", "performance"),
        ]);
        let of = |cpus| governor(root.path(), cpus).unwrap();
        assert_eq!(of(&[1, 2]), "performance");
        assert_eq!(of(&[0, 1, 2]), "performance, powersave");
    }

    #[test]
    fn turbo_is_read_from_the_switches_of_each_driver() {
        let with = |files| turbo(root(files).path(), &[0, 1]).unwrap();
        assert_eq!(with(&[("cpu/intel_pstate/no_turbo", "0")]), "on");
        assert_eq!(with(&[("cpu/intel_pstate/no_turbo", "1")]), "off");
        assert_eq!(with(&[("cpu/cpufreq/boost", "1")]), "on");
        assert_eq!(with(&[("cpu/cpu0/cpufreq/boost", "1")]), "on");
        assert_eq!(
            with(&[("cpu/cpufreq/boost", "0"), ("cpu/cpu0/cpufreq/boost", "1")]),
            "off"
        );
        assert_eq!(
            with(&[("cpu/cpufreq/boost", "1"), ("cpu/cpu1/cpufreq/boost", "0")]),
            "off, on"
        );
    }

    #[test]
    fn the_choice_of_huge_pages_is_the_one_in_brackets() {
        let root = root(&[(
            "sys/kernel/mm/transparent_hugepage/enabled",
            "always [madvise] never",
        )]);
        assert_eq!(huge_pages(root.path()).unwrap(), "madvise");
    }

    #[test]
    fn a_personality_overrides_the_machines_address_randomisation() {
        let with = |level, personality| {
            let root = root(&[
                ("proc/sys/kernel/randomize_va_space", level),
                ("proc/self/personality", personality),
            ]);
            address_randomisation(root.path()).unwrap()
        };
        assert_eq!(with("2", "00000000"), "full");
        assert_eq!(with("1", "00000000"), "partial");
        assert_eq!(with("0", "00000000"), "off");
        assert_eq!(with("2", "00040000"), "off");
    }
}
