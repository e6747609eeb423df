//! Keeps spawned servers and the generator on separate cores. Left to the scheduler, they would
//! share one in some trials and not in others.

mod crowding;
mod demand;
#[cfg(test)]
mod machines;
mod placement;
#[cfg(test)]
mod tests;

pub use crowding::Crowding;
use demand::Demand;
use placement::CpuSplit;

use crate::plan::Plan;
use crate::system::cpu_layout::CpuLayout;
use crate::system::source::Pipes;

/// The cores that the generator and the servers are each pinned to.
pub struct Cores(CpuSplit);

/// Pins the generator and the servers of every plan to the same two sets of cores, if [`Cores::choose`] can
/// divide them.
pub fn separate<'a>(plans: impl IntoIterator<Item = &'a mut Plan>, pipes: &Pipes) {
    let plans: Vec<_> = plans.into_iter().collect();
    if let Some(cores) = Cores::choose(plans.iter().map(|plan| &**plan), pipes) {
        for plan in plans {
            cores.give_to(plan);
        }
    }
}

impl Cores {
    /// Divides the machine's cores. Returns `None` if any plan names its cores or uses a server that
    /// respbench does not start, or if there is not a core for each busy thread of the generator and of
    /// the servers.
    pub fn choose<'a>(plans: impl Iterator<Item = &'a Plan>, pipes: &Pipes) -> Option<Cores> {
        Cores::among(plans, &CpuLayout::of_this_machine(), pipes)
    }

    fn among<'a>(
        plans: impl Iterator<Item = &'a Plan>,
        layout: &CpuLayout,
        pipes: &Pipes,
    ) -> Option<Cores> {
        placement::place(layout, &Demand::of(plans, layout, pipes)?).map(Cores)
    }

    pub fn give_to(&self, plan: &mut Plan) {
        for load in plan.loads_mut() {
            load.cpus.clone_from(&self.0.generator);
            load.cpus_are_chosen = true;
        }
        if let Some(spawn) = &mut plan.target.spawn {
            spawn.cpus.clone_from(&self.0.servers);
        }
    }
}
