//! The released form of a run and its plan in a result file, and the conversions to and from the model.
//!
//! These types do not follow the model. Add fields at the end, and rename and remove none.

/// Builds a struct from fields of `$from` that have the same names, and from any others after a `;`.
macro_rules! copy_fields {
    ($from:expr => $type:ident { $($field:ident),* $(; $($rest:tt)*)? }) => {
        $type { $($field: $from.$field,)* $($($rest)*)? }
    };
}

mod plan;
mod run;

pub use plan::SavedPlan;
pub use run::SavedRun;
