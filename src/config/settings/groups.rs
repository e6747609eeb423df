//! The settings that define groups, which are workloads that run at once. `config::groups` reads them, so applying
//! them to a builder does nothing.

use super::Heading::Groups;
use super::{Arity, Setting, ValueType as Type, unshown};
use crate::plan::setting::*;

pub static SETTINGS: &[Setting] = &[
    Setting::new(
        Groups,
        GROUP,
        Type::Other("FLAGS"),
        "A load with flags of its own, as in '--name web -t get --rate 5k'; repeat it for loads that run at once. \
         The other flags are its defaults",
        |_, _| Ok(()),
        unshown,
    )
    .aliases(&["groups"])
    .arity(Arity::Repeated),
    Setting::new(
        Groups,
        GROUP_SETTING,
        Type::Other("GROUP.OPTION=VALUE"),
        "Change one setting of a group, as --vary GROUP.OPTION does",
        |_, _| Ok(()),
        unshown,
    )
    .arity(Arity::Repeated)
    .hidden(),
    Setting::new(
        Groups,
        WITHOUT,
        Type::Other("GROUP"),
        "Leave this group out, or none; compare --vary without=batch,none shows what it does to the others",
        |_, _| Ok(()),
        unshown,
    )
    .arity(Arity::Repeated),
];
