//! What `--emit` prints. `scripts/ssh-parts`, `slurm-parts` and `kubernetes-job` try it on the real things.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use tempfile::TempDir;

use crate::support::binary::BINARY;
use crate::support::*;

const SCHEDULERS: [&str; 3] = ["kubernetes", "slurm", "ssh"];
const AWKWARD_KEY: &str = "{1} {} {=1=} $HOME $(id) $$ `id` it's \\ é\t\u{1b}[31m\n#";

fn emit(scheduler: &str, line: &str) -> Respbench {
    respbench(&format!("run --emit {scheduler} --parts 3 {line}"))
}

/// Runs a script with stand-ins for ssh and srun that start each part on this machine.
fn run_here(script: &str, password: &str) -> Output {
    let folder = TempDir::new().unwrap();
    let srun = r#"input=$(cat); while [[ $1 == --* ]]; do shift; done
        for task in 0 1 2; do
          SLURM_PROCID=$task SLURM_NTASKS=3 "$@" <<<"$input" >respbench-1/part-$task.json &
        done; wait"#;
    for (name, body) in [
        ("ssh", "exec env -i PATH=\"$PATH\" bash"),
        ("srun", srun),
        ("script", script),
    ] {
        let path = folder.path().join(name);
        fs::write(&path, format!("#!/usr/bin/env bash\n{body}\n")).unwrap();
        fs::set_permissions(path, fs::Permissions::from_mode(0o755)).unwrap();
    }
    let path = format!(
        "{}:{}",
        folder.path().display(),
        std::env::var("PATH").unwrap()
    );
    let bash = Respbench::through("bash")
        .line("script one two")
        .current_dir(&folder)
        .env("PATH", path);
    let bash = bash
        .env("HOME", folder.path())
        .env("RESPBENCH", BINARY)
        .env("SLURM_JOB_ID", "1");
    bash.env("REDIS_PASSWORD", password).run()
}

#[test]
fn scripts_carry_any_text_to_every_part() {
    let password = "p'a $$";
    let redis = Redis::builder().password(password).start();
    let command = format!("INCR \"{}\"", AWKWARD_KEY.replace('\\', r"\\"));
    let scenario = format!("[[command]]\nsend = {}\n", toml::Value::from(&*command));
    for scheduler in ["slurm", "ssh"] {
        let emit = || {
            emit(scheduler, "-n 100 -c 4 --threads 1 --start-at +0s --json -").port(redis.port())
        };
        for emit in [
            emit().args(["--command", &command]),
            emit().line("-f -").stdin(&scenario),
        ] {
            let script = emit.args(["-a", password]).run().succeeds().stdout;
            assert_eq!(
                run_here(&script, password).succeeds().only_run()["ledger"]["ok"],
                100
            );
            run_here(&script, "").exits(1).says("REDIS_PASSWORD");
        }
    }
    assert_eq!(redis.client().call(&["GET", AWKWARD_KEY]).text(), "400");
}

#[test]
fn the_job_is_indexed_and_escapes_its_arguments() {
    let line = "-h store.test -p 7000 --command 'GET $(A)$$é' --start-at 1700000040 --image a/b:1";
    let job = emit("kubernetes", line).run().succeeds().stdout;
    for expected in [
        "completionMode: Indexed\n  completions: 3\n  parallelism: 3\n",
        "backoffLimitPerIndex: 0",
        "topologyKey: kubernetes.io/hostname",
        r#"image: "a/b:1""#,
        r#""--part", "auto/3","#,
        r#""--start-at", "2023-11-14T22:14:00Z","#,
        r#""--command", "GET $$(A)$$$\U000000e9","#,
    ] {
        assert!(job.contains(expected), "{expected} in {job}");
    }
}

#[test]
fn the_job_can_be_scraped_keeps_to_its_cores_and_suits_the_restricted_policy() {
    let job = emit("kubernetes", "-h store.test --prometheus 9464")
        .run()
        .succeeds()
        .stdout;
    for expected in [
        r#""--prometheus", "0.0.0.0:9464""#,
        "seccompProfile: { type: RuntimeDefault }",
        r#""--threads", "1""#,
        r#"cpu: "1""#,
    ] {
        assert!(job.contains(expected), "{expected} in {job}");
    }
    let job = emit("kubernetes", "-h store.test --threads 4")
        .run()
        .succeeds()
        .says(r#"cpu: "4""#)
        .stdout;
    assert_eq!(job.matches("--threads").count(), 1);
    emit("kubernetes", "-h store.test --io uring")
        .run()
        .succeeds()
        .says("No seccompProfile");
}

#[test]
fn the_jobs_arguments_run_as_a_pod_would_run_them() {
    let redis = Redis::builder().password("s3cret").start();
    let line = format!(
        "-u redis://:s3cret@{}/2 -t set -n 100 -c 3 --start-at +0s",
        redis.address()
    );
    let job = emit("kubernetes", &line).run().succeeds().stdout;
    let (list, _) = job
        .split_once("args: [")
        .unwrap()
        .1
        .split_once(",\n            ]")
        .unwrap();
    let arguments: Vec<String> = serde_json::from_str(&format!("[{list}]")).unwrap();
    let pod = |index| {
        let pod = respbench("")
            .args(&arguments)
            .env("JOB_COMPLETION_INDEX", index);
        let output = pod.env("REDISCLI_AUTH", "s3cret").run().succeeds();
        output.stderr + &output.stdout
    };
    let whole = respbench("merge")
        .stdin(["2", "0", "1"].map(pod).concat())
        .json()
        .run()
        .succeeds()
        .only_run();
    assert_eq!(
        (&whole["ledger"]["ok"], redis.client().calls("set")),
        (&100.into(), 100)
    );
    assert_eq!(whole["plan"]["target"]["db"], 2);
}

#[test]
fn no_password_is_printed() {
    for scheduler in SCHEDULERS {
        for (line, kept) in [
            ("-h store.test -a s3cret", "store.test"),
            (
                "-u rediss://app:s3cret@[::1]:7000/2",
                "rediss://[::1]:7000/2",
            ),
            ("-u redis://store.test?password=s3cret&user=app", "app"),
            ("-u s3cret@store.test --sentinel main", "redis://store.test"),
            (
                "-u unix://:s3cret@/run/a.sock?db=1",
                "unix:///run/a.sock?db=1",
            ),
            (
                "--shard redis://:s3cret@a.test:1 --shard redis://:s3cret@b.test:2",
                "redis://b.test:2",
            ),
            ("-f -", "store.test"),
        ] {
            let scenario = "uri = 'redis://:s3cret@store.test'";
            let output = emit(scheduler, line)
                .stdin(scenario)
                .run()
                .succeeds()
                .says(kept)
                .says("REDISCLI_AUTH");
            assert!(
                !(output.stdout + &output.stderr).contains("s3cret"),
                "{scheduler} {line}"
            );
        }
        let output = emit(scheduler, "--on-connect 'AUTH s3cret'")
            .run()
            .exits(2)
            .says("holds a password");
        assert!(!(output.stdout + &output.stderr).contains("s3cret"));
    }
}

#[test]
fn what_no_part_could_run_is_refused() {
    for (line, advice) in [
        ("--emit ssh", "--parts N"),
        ("--parts 2", "--part 2/8"),
        ("--emit slrum --parts 2", "did you mean 'slurm'"),
        ("--emit ssh --parts 0", "--parts"),
        ("--emit ssh --parts 8 -c 4", "at least one for each"),
        ("--emit ssh --parts 2 --part 1/2", "leave out --part"),
        ("--emit ssh --parts 2 --image a", "--emit kubernetes"),
        ("--emit ssh --parts 2 --prometheus nowhere", "--prometheus"),
        (
            "--emit ssh --parts 2 --command 'GET __key:absent__'",
            "absent",
        ),
        ("--part 3/2", "no part 3/2"),
        ("--start-at 30", "+30s"),
    ] {
        let output = respbench("run --embedded")
            .line(line)
            .run()
            .exits(2)
            .says(advice);
        assert_eq!(output.stdout, "");
    }
}
