//! Counts how often each stack of functions was sampled.

use std::collections::HashMap;
use std::sync::Arc;

use super::address_space::AddressSpace;
use super::binary::Symbols;
use super::names::{Function, Owner};
use crate::system::perf::StackSample;

pub const KERNEL: &str = "kernel";

pub struct Stacks {
    spaces: HashMap<u32, AddressSpace>,
    kernel: Arc<Symbols>,
    functions: Vec<Function>,
    indexes: HashMap<Function, usize>,
    /// The index of the function at each address of each process.
    by_address: HashMap<(u32, u64), usize>,
    /// The samples of each stack. A stack is the indexes of its functions, the innermost first.
    counts: HashMap<Vec<usize>, u64>,
}

impl Stacks {
    pub fn new(spaces: HashMap<u32, AddressSpace>, kernel: Arc<Symbols>) -> Stacks {
        Stacks {
            spaces,
            kernel,
            functions: Vec::new(),
            indexes: HashMap::new(),
            by_address: HashMap::new(),
            counts: HashMap::new(),
        }
    }

    pub fn add(&mut self, sample: &StackSample) {
        let Some(space) = self.spaces.get_mut(&sample.process) else {
            return;
        };
        // Each address but the innermost is one to return to, which may be the first of the next function.
        let in_kernel = sample
            .kernel
            .iter()
            .enumerate()
            .map(|(depth, address)| (address - u64::from(depth > 0), true));
        let outside = space
            .unwind(sample.registers, sample.stack)
            .into_iter()
            .map(|address| (address, false));
        let mut stack = Vec::new();
        for (address, is_kernel) in in_kernel.chain(outside) {
            let index = self
                .by_address
                .entry((sample.process, address))
                .or_insert_with(|| {
                    let function = match is_kernel {
                        true => Function::new(self.kernel.name_at(address), KERNEL, Owner::Kernel),
                        false => space.function_at(address),
                    };
                    *self.indexes.entry(function).or_insert_with_key(|function| {
                        self.functions.push(function.clone());
                        self.functions.len() - 1
                    })
                });
            stack.push(*index);
        }
        // A function that calls itself, or a part that the compiler split off it, is shown once.
        stack.dedup();
        *self.counts.entry(stack).or_default() += 1;
    }

    pub fn samples(&self) -> u64 {
        self.counts.values().sum()
    }

    /// Each stack, the innermost function first, with its samples.
    pub fn iter(&self) -> impl Iterator<Item = (Vec<&Function>, u64)> {
        self.counts.iter().map(|(stack, &count)| {
            (
                stack.iter().map(|&index| &self.functions[index]).collect(),
                count,
            )
        })
    }
}
