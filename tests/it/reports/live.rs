//! What a real terminal shows, during a run and after it.

use std::process::Command;

use tempfile::TempDir;

use crate::support::binary::BINARY;
use crate::support::process::program;
use crate::support::wait_until;

/// A private tmux with one window of 80 columns.
struct Terminal(TempDir);

impl Terminal {
    fn run(environment: &str, arguments: &str) -> Terminal {
        let terminal = Terminal(TempDir::new().unwrap());
        let script = format!("trap : INT; {environment} \"$0\" {arguments}; sleep 60");
        let clean = [
            "env",
            "-u",
            "NO_COLOR",
            "-u",
            "CLICOLOR",
            "-u",
            "CLICOLOR_FORCE",
        ];
        let window = ["new-session", "-d", "-x", "80", "-y", "60"];
        terminal.tmux(&[&window[..], &clean, &["sh", "-c", &script, BINARY]].concat());
        terminal
    }

    fn tmux(&self, arguments: &[&str]) -> String {
        let mut command = Command::new(program("tmux"));
        command
            .args(["-u", "-f", "/dev/null", "-S"])
            .arg(self.0.path().join("socket"))
            .args(arguments);
        String::from_utf8(command.output().unwrap().stdout).unwrap()
    }

    /// The screen, with its styles as escape codes, once it shows this text.
    fn once_it_shows(&self, text: &str) -> String {
        let mut screen = String::new();
        wait_until(&format!("the terminal shows '{text}'"), || {
            screen = self.tmux(&["capture-pane", "-p", "-e"]);
            screen.contains(text)
        });
        screen
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        self.tmux(&["kill-server"]);
    }
}

#[test]
fn the_live_view_gives_way_to_the_report_and_its_chart() {
    for (environment, has_colour) in [("", true), ("NO_COLOR=1", false)] {
        let terminal = Terminal::run(
            environment,
            "run --embedded -t set -c 2 --rate 500 --duration 60s",
        );
        let during = terminal.once_it_shows("0 errors");
        assert!(
            ["measuring", "%", "ops/s", "p50", "p99"]
                .iter()
                .all(|part| during.contains(part)),
            "{during}"
        );
        terminal.tmux(&["send-keys", "C-c"]);
        let after = terminal.once_it_shows("bottleneck");
        assert!(
            after.contains("Interrupted") && after.contains('╵'),
            "{after}"
        );
        assert!(!after.contains("measuring"), "{after}");
        assert_eq!(
            [during.contains('\x1b'), after.contains('\x1b')],
            [has_colour; 2],
            "{during}{after}"
        );
    }
}
