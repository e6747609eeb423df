//! The settings for data files and for vector search.

use std::path::PathBuf;

use super::Heading::{Dataset, Vectors};
use super::{PlanBuilder, Setting, ValueType as Type, each, nonempty, optional, set};
use crate::error::{Result, usage};
use crate::plan::dataset::{LINK_COUNTS, MAX_EF, MAX_NUMBERS, MAX_TOP, Quantisation};
use crate::plan::load::MAX_REQUESTS;
use crate::plan::setting::*;
use crate::plan::{self, Distribution, GroupPlan, names, units};

pub static SETTINGS: &[Setting] = &[
    Setting::new(
        Dataset,
        DATA,
        Type::File,
        "A CSV, TSV or JSON Lines file; each operation takes one row, and __field:NAME__ is a column",
        |builder, text| set(&mut dataset_mut(builder).file, path(text)?),
        |group| shown_path(&dataset(group).file),
    )
    .aliases(&["dataset"]),
    Setting::new(
        Dataset,
        DATA_ORDER,
        Type::Other("ORDER"),
        "How rows are taken: sequential, random, or a distribution of --keys [default: sequential]",
        |builder, text| set(&mut dataset_mut(builder).order, order(text)?),
        |group| {
            each(dataset(group).order.map(|order| match order {
                Distribution::Uniform => "random".into(),
                other => other.to_string(),
            }))
        },
    ),
    Setting::new(
        Dataset,
        DATA_ROWS,
        Type::Count,
        "Read only this many rows of --data and --vectors",
        |builder, text| set(&mut dataset_mut(builder).rows, optional(text, |text| units::positive(text, MAX_REQUESTS))?),
        |group| each(dataset(group).rows),
    ),
    Setting::new(
        Vectors,
        VECTORS,
        Type::File,
        "A .npy or .fvecs file, or random:COUNTxDIM, for -t vadd,vsim and __vector__ [default: random:10kx128]",
        |builder, text| set(&mut dataset_mut(builder).vectors, Some(nonempty(text)?.parse()?)),
        |group| each(&dataset(group).vectors),
    ),
    Setting::new(
        Vectors,
        QUERIES,
        Type::File,
        "The vectors to search for, as __query__ [default: some are held out of --vectors]",
        |builder, text| set(&mut dataset_mut(builder).queries, path(text)?),
        |group| shown_path(&dataset(group).queries),
    )
    .replaces(&[HOLD_OUT]),
    Setting::new(
        Vectors,
        HOLD_OUT,
        Type::Count,
        "How many vectors serve as queries, and are not indexed [default: a tenth, up to 1,000]",
        |builder, text| set(&mut dataset_mut(builder).hold_out, optional(text, |text| units::at_most(text, MAX_NUMBERS))?),
        |group| each(dataset(group).hold_out),
    )
    .replaces(&[QUERIES]),
    Setting::new(
        Vectors,
        NEIGHBOURS,
        Type::File,
        "The rows of each query's true neighbours, as .npy or .ivecs [default: computed, by cosine]",
        |builder, text| set(&mut dataset_mut(builder).neighbours, path(text)?),
        |group| shown_path(&dataset(group).neighbours),
    )
    .aliases(&["neighbors", "ground-truth"]),
    Setting::new(
        Vectors,
        TOP,
        Type::Other("K"),
        "How many neighbours a search asks for, as __top__ [default: 10]",
        |builder, text| set(&mut dataset_mut(builder).top, count(text, MAX_TOP)?),
        |group| each(dataset(group).top),
    ),
    Setting::new(
        Vectors,
        EF,
        Type::Count,
        "How many candidates a search keeps, as __ef__; more is slower and finds more [default: the server's]",
        |builder, text| set(&mut dataset_mut(builder).ef, count(text, MAX_EF)?),
        |group| each(dataset(group).ef),
    ),
    Setting::new(
        Vectors,
        QUANTISATION,
        Type::Other("KIND"),
        "How the set holds its vectors: q8, noquant or bin [default: the server's]",
        |builder, text| set(&mut dataset_mut(builder).index.quantisation, Some(quantisation(text)?)),
        |group| each(dataset(group).index.quantisation),
    )
    .aliases(&["quantization", "quant"]),
    Setting::new(
        Vectors,
        BUILD_EF,
        Type::Count,
        "How many candidates the set looks at for each vector added [default: the server's]",
        |builder, text| set(&mut dataset_mut(builder).index.build_ef, count(text, MAX_EF)?),
        |group| each(dataset(group).index.build_ef),
    ),
    Setting::new(
        Vectors,
        LINKS,
        Type::Count,
        "The links of each vector in the set's graph, its M [default: the server's]",
        |builder, text| match count(text, *LINK_COUNTS.end())? {
            Some(links) if !LINK_COUNTS.contains(&links.into()) => Err(usage!("a vector needs at least 4 links")),
            links => set(&mut dataset_mut(builder).index.links, links),
        },
        |group| each(dataset(group).index.links),
    ),
    Setting::new(
        Vectors,
        RECALL_PREFIX,
        Type::Text,
        "Measure the recall of your own search, whose reply names each vector by this and its __row__",
        |builder, text| set(&mut dataset_mut(builder).recall_prefix, Some(nonempty(text)?.into())),
        |group| each(&dataset(group).recall_prefix),
    ),
];

fn dataset_mut(builder: &mut PlanBuilder) -> &mut plan::Dataset {
    &mut builder.group.data.dataset
}

fn dataset<'a>(group: &'a GroupPlan) -> &'a plan::Dataset {
    &group.data.dataset
}

fn path(text: &str) -> Result<Option<PathBuf>> {
    Ok(Some(nonempty(text)?.into()))
}

fn shown_path(path: &Option<PathBuf>) -> Vec<String> {
    each(path.iter().map(|path| path.display()))
}

fn count(text: &str, max: u64) -> Result<Option<u32>> {
    optional(text, |text| Ok(units::positive(text, max)? as u32))
}

fn order(text: &str) -> Result<Option<Distribution>> {
    match names::normalize(text).as_str() {
        "random" => Ok(Some(Distribution::Uniform)),
        typed if names::nearest(typed, ["random"]).is_some() => {
            Err(names::unknown("order", typed, &["random"]))
        }
        _ => Ok(Some(text.parse()?).filter(|order: &Distribution| !order.is_ordered())),
    }
}

fn quantisation(text: &str) -> Result<Quantisation> {
    match names::normalize(text).as_str() {
        "int8" => Ok(Quantisation::Q8),
        "none" | "fp32" | "f32" => Ok(Quantisation::Unquantised),
        "binary" => Ok(Quantisation::Binary),
        _ => text.parse(),
    }
}
