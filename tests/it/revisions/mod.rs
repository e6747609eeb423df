//! Revisions as sides, bisects and trends, through the binary and on a small repository.

mod bisect;
mod builds;
mod nightly;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use tempfile::TempDir;

use crate::support::binary::BINARY;
use crate::support::{Flavor, Respbench, recipe};

/// The flags for a brief load on the project's server.
const QUICK: &str = "-c 2 -r 100 --duration 150ms --trials 4";
const SERVER: &str = "--build 'make -j' --spawn src/redis-server";
const FAST_US: u32 = 100;
const SLOW_US: u32 = 1500;

/// A repository whose build makes `src/redis-server`: a real Redis that waits before each reply for as long as the
/// commit says. Each build adds a line to a file outside the repository.
struct Project {
    folder: TempDir,
}

impl Project {
    fn new() -> Project {
        let project = Project {
            folder: tempfile::tempdir().unwrap(),
        };
        fs::create_dir_all(project.repository().join("src")).unwrap();
        let redis = Flavor::Redis8.program("server");
        let script = format!(
            "#!/bin/sh\nLD_PRELOAD=\"${{0%/*}}/delay.so\" exec '{}' \"$@\"\n",
            redis.display()
        );
        let makefile = format!(
            "all:\n\techo built >> '{}'\n\tcc -shared -fPIC src/delay.c -o src/delay.so\n\tinstall src/server.sh src/redis-server\n",
            project.outside("builds").display()
        );
        project.write("src/server.sh", &script);
        project.write("src/delay.c", include_str!("delay.c"));
        project.write("Makefile", &makefile);
        project.write(".gitignore", "src/redis-server\nsrc/delay.so\n");
        project.set_delay(FAST_US);
        project.git("init --initial-branch main");
        project.commit("Start");
        project.git("tag 8.0.0");
        project
    }

    fn outside(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    fn repository(&self) -> PathBuf {
        self.outside("the project")
    }

    fn write(&self, name: &str, text: &str) {
        fs::write(self.repository().join(name), text).unwrap();
    }

    fn set_delay(&self, micros: u32) {
        self.write("src/delay.h", &format!("#define DELAY_US {micros}\n"));
    }

    fn git(&self, line: &str) -> String {
        let mut command = Command::new("git");
        command.args([
            "-c",
            "user.name=Test",
            "-c",
            "user.email=test@example.invalid",
        ]);
        command
            .args(shlex::split(line).unwrap())
            .env("GIT_CONFIG_GLOBAL", "/dev/null");
        let output = command.current_dir(self.repository()).output().unwrap();
        assert!(output.status.success(), "{output:?}");
        String::from_utf8(output.stdout).unwrap().trim().into()
    }

    /// Commits the work tree, and returns the commit's id.
    fn commit(&self, subject: &str) -> String {
        self.git("add --all");
        self.git(&format!("commit --allow-empty -m '{subject}'"));
        self.git("rev-parse HEAD")
    }

    fn builds(&self) -> usize {
        fs::read_to_string(self.outside("builds")).map_or(0, |text| text.lines().count())
    }

    fn inside(&self, command: Respbench) -> Respbench {
        command
            .current_dir(self.repository())
            .env("XDG_CACHE_HOME", self.outside("cache"))
    }

    fn respbench(&self, line: &str) -> Respbench {
        self.inside(crate::support::respbench(line))
    }

    /// Runs a recipe of the manual in a shell, with a brief load.
    fn recipe(&self, heading: &str) -> Respbench {
        let line = format!("respbench {}", recipe(heading))
            .replace("--prefill", &format!("--prefill {QUICK}"));
        let programs = Path::new(BINARY).parent().unwrap().display();
        let path = format!("{programs}:{}", std::env::var("PATH").unwrap());
        self.inside(
            Respbench::through("sh")
                .args(["-c", &line])
                .env("PATH", path),
        )
    }
}
