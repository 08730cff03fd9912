//! Finds out whether this kernel can confine a process with namespaces or with Landlock, and describes what
//! the chosen mechanism cannot enforce.

use runstead_proto::v1::{Confinement, SandboxMechanism};
use serde::{Deserialize, Serialize};

use crate::Level;

/// The first Landlock ABI version that can refuse to truncate a file.
const ABI_WITH_TRUNCATION: u32 = 3;
/// The first that can refuse signals to processes outside the sandbox.
pub(crate) const ABI_WITH_SIGNALS: u32 = 6;
/// The first that can refuse connections to a Unix socket by its path.
pub(crate) const ABI_WITH_SOCKET_PATHS: u32 = 9;

/// The kernel feature that enforces a sandbox.
#[derive(Clone, Copy, Default, PartialEq, Debug, Serialize, Deserialize)]
pub enum Mechanism {
    #[default]
    None,
    Namespaces,
    Landlock {
        abi: u32,
    },
}

impl Mechanism {
    /// Tries namespaces, and then Landlock. `Err` says why neither works. It forks and may confine the
    /// caller, so call it only in a throwaway process that has one thread.
    #[cfg(target_os = "linux")]
    pub fn find() -> Result<Self, String> {
        let trial =
            crate::Sandbox { mechanism: Self::Namespaces, level: Level::Strict, ..Default::default() };
        let Err(no_namespaces) = trial.probe() else {
            return Ok(Self::Namespaces);
        };
        match crate::linux::landlock_abi() {
            Ok(abi) => Ok(Self::Landlock { abi }),
            Err(no_landlock) => Err(format!("{no_namespaces}, and {no_landlock}")),
        }
    }

    #[cfg(not(target_os = "linux"))]
    pub fn find() -> Result<Self, String> {
        Err("only Linux has the namespaces or the Landlock that it needs".to_owned())
    }

    /// The mechanism and what it cannot enforce, as `runstead doctor` and `runstead workers` print them.
    pub fn describe(self, level: Level) -> Confinement {
        let mechanism = match self {
            Self::None => SandboxMechanism::None,
            Self::Namespaces => SandboxMechanism::Namespaces,
            Self::Landlock { .. } => SandboxMechanism::Landlock,
        };
        Confinement {
            mechanism: mechanism.into(),
            strict: level == Level::Strict,
            shortfalls: self.shortfalls(),
        }
    }

    fn shortfalls(self) -> Vec<String> {
        let abi = match self {
            Self::Namespaces => return Vec::new(),
            Self::None => {
                return vec!["a command can do all that its user can, and act as the owner".to_owned()];
            }
            Self::Landlock { abi } => abi,
        };
        let mut shortfalls = vec![
            "Landlock cannot protect git's hooks and config inside a writable folder, so an agent's commands \
             in a repository or worktree need approval",
            "a worker's command or a server can write the runstead binary and start-up files in folders below \
             the home, such as ~/.ssh/authorized_keys",
            "a command can list other processes, and change the modes and times of files that it cannot write",
        ];
        if abi < ABI_WITH_SOCKET_PATHS {
            shortfalls.push(
                "before Linux 7.1, a worker's command or a server can reach the sockets of systemd, Docker and tmux",
            );
        }
        if abi < ABI_WITH_SIGNALS {
            shortfalls.push(
                "before Linux 6.12, a command can signal Runstead, so all of an agent's commands need approval",
            );
        }
        if abi < ABI_WITH_TRUNCATION {
            shortfalls.push("before Linux 6.2, a command can empty a file that it can read");
        }
        shortfalls.into_iter().map(str::to_owned).collect()
    }
}
