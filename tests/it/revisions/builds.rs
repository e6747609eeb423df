//! Building revisions, and comparing them.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use rustix::process::Signal;

use super::{Project, QUICK, SERVER, SLOW_US};
use crate::support::wait_until;

/// Every file in and below a folder, with its contents.
fn contents(folder: &Path) -> BTreeMap<PathBuf, Vec<u8>> {
    let mut files = BTreeMap::new();
    for path in fs::read_dir(folder)
        .unwrap()
        .map(|entry| entry.unwrap().path())
    {
        match path.is_dir() {
            true => files.extend(contents(&path)),
            false => drop(files.insert(path.clone(), fs::read(&path).unwrap())),
        }
    }
    files
}

#[test]
fn the_recipe_for_a_pull_request_fails_a_slower_branch() {
    let project = Project::new();
    project.git("update-ref refs/remotes/origin/main main");
    project.set_delay(SLOW_US);
    let commit = project.commit("Wait longer");
    project
        .recipe("Does a pull request make the server slower?")
        .run()
        .exits(3)
        .says("past the limit of 5%");
    let summary = fs::read_to_string(project.repository().join("summary.md")).unwrap();
    assert!(
        summary.contains("less than origin/main") && summary.contains(&commit[..9]),
        "{summary}"
    );
}

#[test]
fn the_work_tree_is_a_side_as_it_stands_and_is_never_touched() {
    let project = Project::new();
    // The change is in a file that git does not track yet.
    project.write("src/delay.h", "#include \"new.h\"\n");
    project.write("src/new.h", &format!("#define DELAY_US {SLOW_US}\n"));
    let before = contents(&project.repository());
    let line = format!("compare --rev main --rev . {SERVER} -t set {QUICK}");
    let command = project
        .respbench(&line)
        .current_dir(project.repository().join("src"));
    let output = command.json().run().succeeds().says("work tree serves");
    assert_eq!(output.json()["comparisons"][0]["verdict"], "worse");
    assert!(contents(&project.repository()) == before);
    for run in output.runs() {
        let revision = &run["plan"]["target"]["spawn"]["revision"];
        assert_eq!(revision["commit"], project.git("rev-parse HEAD"));
        assert_eq!(
            revision["changes"].is_string(),
            run["labels"]["side"] == "work tree"
        );
        assert!(run["environment"]["server"]["build_id"].is_string());
    }
}

#[test]
fn a_build_is_kept_by_its_commit_its_command_and_its_compiler_flags() {
    let project = Project::new();
    let run = |flags: &str| {
        project.respbench(&format!(
            "run -t ping -n 10 --spawn src/redis-server {flags}"
        ))
    };
    let builds_after = |command: crate::support::Respbench| {
        command.run().succeeds();
        project.builds()
    };
    assert_eq!(builds_after(run("--rev main --build make")), 1);
    assert_eq!(builds_after(run("--rev 8.0.0 --build make")), 1);
    assert_eq!(builds_after(run("--rev . --build make")), 1);
    assert_eq!(builds_after(run("--rev main --build 'make all'")), 2);
    assert_eq!(
        builds_after(run("--rev main --build make").env("CFLAGS", "-O1")),
        3
    );
    project.commit("Change nothing");
    assert_eq!(builds_after(run("--rev main --build make")), 4);
}

#[test]
fn the_cache_drops_the_builds_that_were_used_longest_ago() {
    let project = Project::new();
    let cache = project.outside("cache/respbench/builds");
    let plant = |name: &str, bytes: u64, age: u64| {
        fs::create_dir_all(cache.join(name).join("checkout")).unwrap();
        fs::write(cache.join(name).join("size"), bytes.to_string()).unwrap();
        let used = std::time::SystemTime::now() - std::time::Duration::from_secs(age);
        fs::File::open(cache.join(name))
            .unwrap()
            .set_modified(used)
            .unwrap();
    };
    let build = || {
        project.commit("Change nothing");
        project
            .respbench(&format!("run --rev main {SERVER} -t ping -n 10"))
            .run()
            .succeeds();
    };
    (1..=40).for_each(|age| plant(&format!("old-{age}"), 1, age * 100));
    build();
    assert!(cache.join("old-31").exists() && !cache.join("old-32").exists());
    plant("large", 6 << 30, 50);
    plant("older-large", 6 << 30, 60);
    build();
    assert!(cache.join("large").exists() && !cache.join("older-large").exists());
}

#[test]
fn a_failed_build_shows_the_end_of_its_log_and_is_tried_again() {
    let project = Project::new();
    project.write("src/delay.h", "#error not finished\n");
    project.commit("Break the build");
    for builds in [2, 3] {
        let output = project
            .respbench(&format!("compare --rev 8.0.0 --rev main {SERVER}"))
            .run();
        output
            .exits(1)
            .says("does not build")
            .says("#error not finished");
        assert_eq!(project.builds(), builds);
    }
}

#[test]
fn a_server_that_would_not_come_from_the_build_is_refused() {
    let project = Project::new();
    let in_work_tree = format!("\"'{}/src/redis-server'\"", project.repository().display());
    project.write("redis.conf", "");
    project.commit("Add a configuration");
    for (spawn, advice) in [
        ("redis-server", "write src/redis-server"),
        ("'redis-server redis.conf'", "write src/redis-server"),
        (&in_work_tree, "write src/redis-server"),
        (
            "bin/valkey-server",
            "there is no 'bin/valkey-server' in the build",
        ),
        ("memcached", "names no program in the build"),
    ] {
        let line = format!("compare --rev 8.0.0 --rev main --build make --spawn {spawn}");
        project.respbench(&line).run().exits(2).says(advice);
    }
    assert_eq!(project.builds(), 1);
    // Without a build, only the work tree and PATH have a server.
    fs::copy("/bin/true", project.repository().join("server")).unwrap();
    for (spawn, advice) in [
        ("redis-server redis.conf", "names no program in the build"),
        (
            "nice ./server redis.conf {port}",
            "there is no './server' in the build",
        ),
    ] {
        project
            .respbench("run --rev main --spawn")
            .arg(spawn)
            .run()
            .exits(2)
            .says(advice);
    }
}

#[test]
fn a_partial_clone_that_lacks_a_file_is_refused() {
    let project = Project::new();
    project.set_delay(SLOW_US);
    project.commit("Wait longer");
    project.git("config uploadpack.allowFilter true");
    project.git(&format!(
        "clone --filter=blob:none 'file://{}' ../clone",
        project.repository().display()
    ));
    let line = format!("run --repo ../clone --rev 8.0.0 {SERVER}");
    project
        .respbench(&line)
        .run()
        .exits(1)
        .says("without a filter");
    assert_eq!(project.builds(), 0);
}

#[test]
fn a_build_can_fetch_a_submodule_but_changes_in_it_are_refused() {
    let project = Project::new();
    project.git("clone . ../library");
    project.git("-c protocol.file.allow=always submodule add ../library library");
    project.commit("Add a library");
    let build = "git -c protocol.file.allow=always submodule update --init && test -f library/Makefile && make";
    let run = || {
        project
            .respbench("run --rev . --spawn src/redis-server -t set -n 10 --build")
            .arg(build)
            .run()
    };
    run().succeeds();
    project.write("library/Makefile", "");
    run().exits(2).says("cannot take the changes of 'library'");
}

#[test]
fn mistakes_are_refused_before_anything_is_built() {
    let project = Project::new();
    project.git("update-ref refs/remotes/origin/next main");
    project.write("job.toml", "rev = 'main'\nbuild = 'make'\n");
    for (line, advice) in [
        ("run --rev nope SERVER", "has no revision 'nope'"),
        ("run --rev next SERVER", "write origin/next"),
        ("run --rev main --repo / SERVER", "name one with --repo"),
        ("run SERVER", "go with a revision"),
        ("run --rev main --build make", "a revision needs a server"),
        ("run --rev main --rev 8.0.0 SERVER", "use respbench compare"),
        (
            "run --rev main SERVER --json no/such/folder.json",
            "no/such",
        ),
        ("run -f job.toml --spawn src/redis-server", "--allow-spawn"),
        ("bisect --good main --bad 8.0.0 SERVER", "are both"),
        ("bisect --good main --bad . SERVER", "takes a commit"),
    ] {
        project
            .respbench(&line.replace("SERVER", SERVER))
            .run()
            .exits(2)
            .says(advice);
    }
    let printed = project
        .respbench(&format!(
            "run --rev main {SERVER} -t ping -n 10 --print-plan"
        ))
        .run();
    assert_eq!(project.builds(), 0);
    project
        .respbench("run -f - --allow-spawn")
        .stdin(printed.succeeds().stdout)
        .run()
        .succeeds();
    assert_eq!(project.builds(), 1);
}

#[test]
fn a_shallow_clone_with_a_detached_head_can_be_built() {
    let project = Project::new();
    let commit = project.commit("Change nothing");
    let clone = project.outside("clone");
    project.git(&format!(
        "clone --depth 1 'file://{}' '{}'",
        project.repository().display(),
        clone.display()
    ));
    project.git(&format!("-C '{}' checkout --detach", clone.display()));
    project.git(&format!("-C '{}' branch -D main", clone.display()));
    let run = |rev: &str| {
        project
            .respbench(&format!(
                "run --repo ../clone --rev {rev} {SERVER} -t ping -n 10"
            ))
            .run()
    };
    run("HEAD").succeeds().says(&commit[..9]);
    run("HEAD~1").exits(2).says("shallow");
}

#[test]
fn no_build_runs_while_another_respbench_measures() {
    let project = Project::new();
    let line = format!("run --rev main {SERVER} -t ping --duration 50s --rate 100");
    let mut measuring = project.respbench(&line).spawn();
    let lock = project.outside("cache/respbench/builds/lock");
    let is_measuring = || {
        let can_lock = |shared| {
            let file = fs::File::open(&lock).unwrap();
            if shared {
                file.try_lock_shared()
            } else {
                file.try_lock()
            }
            .is_ok()
        };
        project.builds() == 1 && can_lock(true) && !can_lock(false)
    };
    wait_until("the first is built", is_measuring);
    project.commit("Change nothing");
    let waiting = project
        .respbench(&format!("run --rev main {SERVER} -t ping -n 10"))
        .spawn();
    wait_until("the second waits", || {
        waiting.stderr().contains("Waiting for another")
    });
    assert_eq!(project.builds(), 1);
    measuring.signal(Signal::INT);
    waiting.wait().succeeds();
    assert_eq!(project.builds(), 2);
}

#[test]
fn a_build_ends_with_respbench_and_does_not_count_as_done() {
    for (signal, code) in [(Signal::INT, 130), (Signal::KILL, -1)] {
        let project = Project::new();
        let line = "run --rev main --spawn src/redis-server -t ping -n 10 --build 'make; echo $$ > $PID_FILE; sleep $NAP'";
        let pid_file = project.outside("pid");
        let run = |nap| {
            project
                .respbench(line)
                .env("PID_FILE", &pid_file)
                .env("NAP", nap)
        };
        let mut running = run("50").spawn();
        let pid = || fs::read_to_string(&pid_file).unwrap_or_default();
        wait_until("the build runs", || pid().ends_with('\n'));
        running.signal(signal);
        running.wait().exits(code);
        let status = || fs::read_to_string(format!("/proc/{}/status", pid().trim()));
        wait_until("the build has ended", || {
            status().map_or(true, |text| text.contains("zombie"))
        });
        run("0").run().succeeds();
        assert_eq!(project.builds(), 2);
    }
}

#[test]
fn a_sweep_takes_revisions_and_build_commands_as_axes() {
    let project = Project::new();
    project.commit("Change nothing");
    let line = "sweep --rev 8.0.0 --rev main --vary 'build=make,make all' --spawn src/redis-server -t set -n 20 --trials 1";
    let output = project.respbench(line).json().run().succeeds();
    assert_eq!((output.runs().len(), project.builds()), (4, 4));
}
