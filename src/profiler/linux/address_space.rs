//! The code that one process has loaded. It unwinds the process's stacks, and names the functions on them.

use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use framehop::{
    CacheNative, MayAllocateDuringUnwind, Module, UnwindRegsNative, Unwinder, UnwinderNative,
};

use super::binary::{Binaries, Binary};
use super::names::{self, Function, Owner};

const MOST_FRAMES: usize = 128;

/// The code of one file in a process.
struct Mapping {
    addresses: Range<u64>,
    /// The file's name, without its folder.
    module: String,
    owner: Owner,
    /// The file, if it could be read, and how far its addresses were moved.
    binary: Option<(Arc<Binary>, u64)>,
}

pub struct AddressSpace {
    mappings: Vec<Mapping>,
    unwinder: UnwinderNative<Arc<[u8]>, MayAllocateDuringUnwind>,
    cache: CacheNative<MayAllocateDuringUnwind>,
}

impl Mapping {
    /// Reads a line of proc_pid_maps(5). Gives `None` unless the line is about code that has a name.
    fn read(line: &str, process: u32, program: &Path, binaries: &Binaries) -> Option<Mapping> {
        let [addresses, permissions, offset, _, _, path] =
            line.splitn(6, ' ').collect::<Vec<_>>()[..]
        else {
            return None;
        };
        let path = path.trim_start();
        if !permissions.contains('x') || path.is_empty() {
            return None;
        }
        let hex = |text| u64::from_str_radix(text, 16).ok();
        let (start, end) = addresses.split_once('-')?;
        let addresses = hex(start)?..hex(end)?;
        let module = path.trim_end_matches(" (deleted)").rsplit('/').next()?;
        // The program is read through the kernel's link, which leads to it even after a new build has replaced it.
        let (owner, binary) = match Path::new(path) == program {
            true => (Owner::Program, binaries.program_of(process)),
            false => (
                names::owner_of_library(module),
                binaries.read(Path::new(&format!("/proc/{process}/root{path}"))),
            ),
        };
        let placed = |binary: Arc<Binary>| {
            let displacement = binary.displacement(&addresses, hex(offset)?)?;
            Some((binary, displacement))
        };
        Some(Mapping {
            binary: binary.ok().and_then(placed),
            addresses,
            module: module.into(),
            owner,
        })
    }
}

/// The instruction pointer, the stack pointer, and the registers that unwinding needs.
#[cfg(target_arch = "x86_64")]
fn starting_point(registers: &[u64]) -> Option<(u64, u64, UnwindRegsNative)> {
    let &[frame, stack, instruction] = registers else {
        return None;
    };
    Some((
        instruction,
        stack,
        UnwindRegsNative::new(instruction, stack, frame),
    ))
}

/// The instruction pointer, the stack pointer, and the registers that unwinding needs.
#[cfg(target_arch = "aarch64")]
fn starting_point(registers: &[u64]) -> Option<(u64, u64, UnwindRegsNative)> {
    let &[frame, link, stack, instruction] = registers else {
        return None;
    };
    // The top bits of a return address may be its signature.
    let mask = framehop::aarch64::PtrAuthMask::from_max_known_address(stack);
    Some((
        instruction,
        stack,
        UnwindRegsNative::new_with_ptr_auth_mask(mask, link, stack, frame),
    ))
}

impl AddressSpace {
    pub fn of(process: u32, binaries: &Binaries) -> AddressSpace {
        let program = std::fs::read_link(format!("/proc/{process}/exe")).unwrap_or_default();
        let maps = std::fs::read(format!("/proc/{process}/maps")).unwrap_or_default();
        let maps = String::from_utf8_lossy(&maps);
        let mappings: Vec<_> = maps
            .lines()
            .filter_map(|line| Mapping::read(line, process, &program, binaries))
            .collect();
        let mut unwinder = UnwinderNative::new();
        for mapping in &mappings {
            if let Some((binary, displacement)) = &mapping.binary {
                let addresses = mapping.addresses.clone();
                unwinder.add_module(Module::new(
                    mapping.module.clone(),
                    addresses,
                    *displacement,
                    binary.unwinding.clone(),
                ));
            }
        }
        AddressSpace {
            mappings,
            unwinder,
            cache: CacheNative::new(),
        }
    }

    /// An address within each function on a stack, the innermost first.
    pub fn unwind(&mut self, registers: &[u64], stack: &[u8]) -> Vec<u64> {
        let Some((instruction, stack_pointer, registers)) = starting_point(registers) else {
            return Vec::new();
        };
        let mut read_stack = |address: u64| {
            let from = address.checked_sub(stack_pointer).ok_or(())? as usize;
            let word = stack.get(from..).and_then(<[u8]>::first_chunk).ok_or(())?;
            Ok(u64::from_ne_bytes(*word))
        };
        let mut frames =
            self.unwinder
                .iter_frames(instruction, registers, &mut self.cache, &mut read_stack);
        let addresses = std::iter::from_fn(|| Some(frames.next().ok()??.address_for_lookup()));
        addresses.take(MOST_FRAMES).collect()
    }

    pub fn function_at(&self, address: u64) -> Function {
        let Some(mapping) = self
            .mappings
            .iter()
            .find(|it| it.addresses.contains(&address))
        else {
            return Function::new(None, "unknown", Owner::Program);
        };
        let symbol = mapping.binary.as_ref().and_then(|(binary, displacement)| {
            binary.symbols.name_at(address.wrapping_sub(*displacement))
        });
        Function::new(symbol, &mapping.module, mapping.owner)
    }
}
