//! Finds the passwords in a plan, and takes them out of a copy that is printed or saved.

use super::{Group, Plan, Secret, secrets};

impl Plan {
    /// A copy that is safe to print or save.
    pub fn redacted(&self) -> Plan {
        let passwords = self.passwords();
        let hide = |text: &mut String| *text = secrets::redact(text, &passwords);
        let mut plan = self.clone();
        hide(&mut plan.name);
        plan.title.iter_mut().for_each(hide);
        for event in &mut plan.events {
            hide(&mut event.command);
        }

        let target = &mut plan.target;
        target.password = None;
        target.sentinel_password = None;
        target.on_connect.iter_mut().for_each(hide);
        if let Some(spawn) = &mut target.spawn {
            spawn.command = secrets::redact_shell_line(&spawn.command);
            hide(&mut spawn.command);
        }
        if let Some(revision) = target.revision_mut() {
            for text in revision
                .build
                .iter_mut()
                .chain(revision.variables.values_mut())
            {
                *text = secrets::redact_shell_line(text);
                hide(text);
            }
        }

        if let Some(reader) = plan
            .prepare
            .snapshot_mut()
            .and_then(|file| file.reader.as_mut())
        {
            *reader = secrets::redact_shell_line(reader);
            hide(reader);
        }
        let of_groups = plan.groups.iter_mut().map(|group| &mut group.prepare);
        for prepare in of_groups.chain([&mut plan.prepare]) {
            let mut commands = prepare.setup().to_vec();
            commands.iter_mut().for_each(hide);
            prepare.set_setup(commands);
        }
        for group in &mut plan.groups {
            hide(&mut group.name);
            if let Some(login) = &mut group.login {
                login.password = None;
                login.on_connect.iter_mut().for_each(hide);
            }
            for operation in group.operations_mut() {
                hide(&mut operation.name);
                for step in &mut operation.steps {
                    hide(&mut step.send);
                }
            }
        }
        plan
    }

    /// A command, or a name that was made of one, as it may be shown.
    pub fn redact(&self, text: &str) -> String {
        secrets::redact(text, &self.passwords())
    }

    /// Every password that the plan holds, in its commands too, for scrubbing what a server echoes.
    pub fn secrets(&self) -> Vec<Secret> {
        let steps = self.groups.iter().flat_map(Group::steps);
        let logins = self.groups.iter().flat_map(|group| &group.login);
        let commands = (steps.map(|step| &step.send))
            .chain(self.setup_commands())
            .chain(self.events.iter().map(|event| &event.command))
            .chain(&self.target.on_connect)
            .chain(logins.flat_map(|login| &login.on_connect));
        let mut found: Vec<_> = commands.flat_map(|it| secrets::in_command(it)).collect();
        if let Some(spawn) = &self.target.spawn {
            found.extend(secrets::in_shell_line(&spawn.command));
        }
        if let Some(build) = self.target.revision().and_then(|it| it.build.as_ref()) {
            found.extend(secrets::in_shell_line(build));
        }
        if let Some(reader) = self.snapshot().and_then(|file| file.reader.as_ref()) {
            found.extend(secrets::in_shell_line(reader));
        }
        found.extend(self.passwords());
        found
    }

    /// The passwords with which the plan and its groups log in.
    fn passwords(&self) -> Vec<Secret> {
        let logins = self.groups.iter().flat_map(|group| &group.login);
        let mut passwords = self.target.passwords();
        passwords.extend(logins.filter_map(|login| login.password.clone()));
        passwords
    }
}
