//! Finds how much memory is free, so that work that needs more is refused before it takes any.

/// The free memory in bytes, within any limit on this process's control group.
pub fn free() -> Option<u64> {
    let mut system = sysinfo::System::new().ok()?;
    system.refresh_memory_specifics(sysinfo::MemoryRefreshKind::nothing().with_ram());
    let in_group = system
        .cgroup_limits()
        .map(|limits| limits.total_memory.saturating_sub(limits.rss));
    Some(system.available_memory().min(in_group.unwrap_or(u64::MAX)))
}

/// The error for a request for more memory than is free.
#[derive(Debug, thiserror::Error)]
#[error("{:.1} GiB of memory, which is more than this process can get", *.bytes as f64 / f64::from(1 << 30))]
pub struct Shortage {
    /// What the values would have taken in all.
    bytes: u64,
}

/// Makes room for `more` values, if that much memory is free. The allocator alone would often grant more than the
/// system has, and the process would be killed later.
pub fn reserve<T>(values: &mut Vec<T>, more: usize) -> Result<(), Shortage> {
    let bytes = |count: usize| (count as u64).saturating_mul(size_of::<T>() as u64);
    if free().is_some_and(|free| bytes(more) > free) || values.try_reserve_exact(more).is_err() {
        return Err(Shortage {
            bytes: bytes(values.len().saturating_add(more)),
        });
    }
    Ok(())
}
