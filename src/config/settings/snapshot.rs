//! The settings for beginning with the data of a snapshot.

use super::Heading::Dataset;
use super::{Setting, ValueType as Type, each, nonempty, set};
use crate::plan::setting::*;

pub static SETTINGS: &[Setting] = &[
    Setting::new(
        Dataset,
        SNAPSHOT,
        Type::File,
        "Begin with the data of this RDB file; a server that respbench did not start also needs --flush",
        |builder, path| set(&mut builder.snapshot, Some(nonempty(path)?.into())),
        |group| each(group.plan.snapshot().map(|file| file.path.display())),
    ),
    Setting::new(
        Dataset,
        SNAPSHOT_READER,
        Type::Command,
        "A server that can load the --snapshot [default: the first spawned side that can, or redis-server]",
        |builder, text| set(&mut builder.snapshot_reader, Some(nonempty(text)?.into())),
        |group| each(group.plan.snapshot().and_then(|file| file.reader.as_ref())),
    ),
];
