//! The settings for running Redis's benchmark specifications. A plan stores neither of them, as each specification
//! becomes a separate plan.

use super::Heading::Suite;
use super::{Arity, Setting, ValueType as Type, nonempty, unshown};
use crate::plan::setting::*;

pub static SETTINGS: &[Setting] = &[
    Setting::new(
        Suite,
        SUITE,
        Type::Folder,
        "Run the specifications in this YAML file or folder, each as a test; repeat it for several",
        |_, path| nonempty(path).map(drop),
        unshown,
    )
    .arity(Arity::Repeated),
    Setting::new(
        Suite,
        ONLY,
        Type::Other("GLOB"),
        "Keep those whose name matches, as in '*string-get*'; repeat it for several",
        |_, glob| nonempty(glob).map(drop),
        unshown,
    )
    .arity(Arity::Repeated),
];
