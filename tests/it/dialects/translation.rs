//! The translations alone: any arguments give plans or an error, and every flag in the help is known.

use std::ffi::OsString;

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use respbench::internals::compat;
use respbench::internals::plan::line;

const VALUES: [&str; 20] = [
    "0",
    "1",
    "7",
    "1e12",
    "18446744073709551615",
    "-1",
    "",
    "0:0",
    "3:2",
    "P:P",
    "G:Z",
    "S",
    "2-9",
    "allkeys",
    "set,mset",
    "SCAN 0",
    "a__key__ \"__data__\"",
    ";",
    "{tag}__rand_int__",
    "é",
];

/// Each dialect's name, and its flags with whether they take a value.
fn flags() -> Vec<(String, Vec<(String, bool)>)> {
    let spell = |arg: &clap::Arg| (arg.get_id().to_string(), arg.get_value_names().is_some());
    let of = |command: &clap::Command| {
        command
            .get_arguments()
            .filter(|arg| !arg.is_hide_set())
            .map(spell)
            .collect()
    };
    compat::commands()
        .iter()
        .map(|command| (command.get_name().into(), of(command)))
        .collect()
}

#[test]
fn every_flag_in_the_help_is_understood_and_in_the_guide() {
    let guide = include_str!("../../../docs/migrating.md");
    for (name, flags) in flags() {
        for (flag, takes_value) in flags {
            let args: Vec<OsString> = [flag.as_str()]
                .into_iter()
                .chain(takes_value.then_some("1"))
                .map(Into::into)
                .collect();
            let error = compat::translate(&name, &args)
                .unwrap()
                .err()
                .map(|error| error.to_string());
            let error = error.unwrap_or_default();
            assert!(
                !error.contains("not supported") && !error.contains("Invalid option"),
                "{name}: {error}"
            );
            let is_listed = [' ', '`']
                .iter()
                .any(|end| guide.contains(&format!("{flag}{end}")));
            assert!(is_listed, "docs/migrating.md lacks {name} {flag}");
        }
    }
}

proptest! {
    #![proptest_config(Config { cases: 400, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn any_flags_give_readable_plans_or_an_error(which in 0..3usize, picks in prop::collection::vec(any::<(usize, usize)>(), 0..4)) {
        let (name, flags) = flags().swap_remove(which);
        let mut args = Vec::<OsString>::new();
        for (flag, value) in picks {
            let (flag, takes_value) = &flags[flag % flags.len()];
            args.push(flag.into());
            args.extend(takes_value.then(|| VALUES[value % VALUES.len()].into()));
        }
        for plan in compat::translate(&name, &args).unwrap().unwrap_or_default() {
            prop_assert!(plan.groups[0].steps().all(|step| line::words(&step.send).is_ok()));
        }
    }

    #[test]
    fn a_custom_command_keeps_every_byte(words in prop::collection::vec("(__data__|__key__|__|[_ ;'\"\\\\ax0\n{}é]){0,6}", 1..4)) {
        let args: Vec<OsString> = ["echo".to_owned()].iter().chain(&words).map(Into::into).collect();
        let plans = compat::translate("redis-benchmark", &args).unwrap().unwrap();
        let sent = line::words(&plans[0].groups[0].operations()[0].steps[0].send).unwrap();
        let sent: Vec<_> = sent[1..].iter().map(|word| line::literal(word)).collect();
        prop_assert_eq!(sent, words.iter().map(|word| Some(word.as_bytes())).collect::<Vec<_>>());
    }
}
