//! Removes a scratch folder even after `kill -9`, which no code of the process itself can do.

use std::path::Path;
use std::process::{Child, Command, Stdio};

/// A shell that waits for its input to close, as it does when this process ends in any way. Dropping it calls it off.
pub struct Janitor(Option<Child>);

impl Janitor {
    /// On a system with no shell, it does nothing.
    pub fn of(folder: &Path) -> Self {
        let mut shell = Command::new("/bin/sh");
        shell.args(["-c", r#"read -r _; exec rm -rf -- "$0""#]).arg(folder).env_clear();
        // A signal to our process group must not reach it.
        #[cfg(unix)]
        std::os::unix::process::CommandExt::process_group(&mut shell, 0);
        Self(shell.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn().ok())
    }
}

impl Drop for Janitor {
    fn drop(&mut self) {
        if let Some(shell) = &mut self.0 {
            shell.kill().and_then(|()| shell.wait()).ok();
        }
    }
}
