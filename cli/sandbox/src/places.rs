//! The well-known paths that a sandbox hides or protects, such as credentials and shell start-up files. A
//! relative path in these lists is in the user's home.

use std::path::PathBuf;

use nix::unistd::{User, geteuid};

/// No strict command reads these.
const CREDENTIALS: &[&str] = &[
    ".ssh",
    ".gnupg",
    ".netrc",
    ".pgpass",
    ".my.cnf",
    ".password-store",
    ".local/share/keyrings",
    ".pki",
    ".bash_history",
    ".zsh_history",
    // Clouds and clusters.
    ".aws",
    ".azure",
    ".config/gcloud",
    ".config/rclone",
    ".docker",
    ".kube",
    ".terraform.d",
    ".vault-token",
    // Forges and registries.
    ".git-credentials",
    ".config/git/credentials",
    ".config/gh",
    ".config/glab-cli",
    ".npmrc",
    ".pypirc",
    ".cargo/credentials",
    ".cargo/credentials.toml",
    ".gem/credentials",
    ".cache/huggingface/token",
    // Other agents.
    ".claude",
    ".claude.json",
    ".codex",
    ".gemini",
    ".hermes",
    "/etc/shadow",
    "/etc/ssl/private",
    "/run/secrets",
];

/// Browsers' profiles. No command reads these, since they store the dashboard's token, which acts as a
/// person.
const BROWSERS: &[&str] = &[
    ".mozilla",
    ".config/mozilla",
    ".config/BraveSoftware",
    ".config/chromium",
    ".config/google-chrome",
    ".config/microsoft-edge",
    ".config/vivaldi",
    ".var/app/com.brave.Browser",
    ".var/app/com.google.Chrome",
    ".var/app/org.chromium.Chromium",
    ".var/app/org.mozilla.firefox",
    "snap/chromium",
    "snap/firefox",
];

/// What the user's next shell, login or git command runs. No command writes these.
const START_UP_FILES: &[&str] = &[
    ".profile",
    ".bashrc",
    ".bash_aliases",
    ".bash_login",
    ".bash_logout",
    ".bash_profile",
    ".zshenv",
    ".zprofile",
    ".zshrc",
    ".config/fish",
    ".config/autostart",
    ".config/environment.d",
    ".config/systemd",
    ".gitconfig",
    ".config/git",
    ".ssh/authorized_keys",
    ".ssh/config",
    ".ssh/rc",
];

/// These are made read-only for a command that runs as root. No other user could write them in any case.
const SYSTEM: &[&str] = &["/bin", "/boot", "/etc", "/lib", "/lib64", "/sbin", "/sys", "/usr", "/var/spool"];

/// A command gets only these devices. With the rest of `/dev`, root could write the disks, and a user their
/// other terminals.
const DEVICES: &[&str] = &["null", "zero", "full", "random", "urandom", "tty"];
/// A standard command also gets the devices whose names begin like these.
const HARDWARE: &[&str] = &["dri", "dxg", "fuse", "kfd", "kvm", "nvidia", "shm", "snd"];

fn homes() -> Vec<PathBuf> {
    let mut homes = Vec::from_iter(std::env::home_dir());
    // ssh goes by the account's home, whatever `HOME` says.
    if let Ok(Some(user)) = User::from_uid(geteuid()) {
        homes.push(user.dir);
    }
    homes.dedup();
    homes
}

fn in_homes(names: &[&str]) -> Vec<PathBuf> {
    homes().iter().flat_map(|home| names.iter().map(|name| home.join(name))).collect()
}

pub fn credentials() -> Vec<PathBuf> {
    in_homes(CREDENTIALS)
}

pub fn browsers() -> Vec<PathBuf> {
    in_homes(BROWSERS)
}

pub fn start_up_files() -> Vec<PathBuf> {
    in_homes(START_UP_FILES)
}

pub fn system() -> Vec<PathBuf> {
    if geteuid().is_root() { SYSTEM.iter().map(PathBuf::from).collect() } else { Vec::new() }
}

/// The sockets of services that would run a command outside the sandbox for whoever asks.
pub fn service_sockets() -> Vec<PathBuf> {
    let user = geteuid();
    let mut sockets = vec![
        PathBuf::from("/run/containerd"),
        PathBuf::from("/run/docker.sock"),
        PathBuf::from("/run/podman"),
        PathBuf::from("/run/screen"),
        PathBuf::from(format!("/tmp/tmux-{user}")),
    ];
    let mut runtime_folders = vec![PathBuf::from(format!("/run/user/{user}"))];
    runtime_folders.extend(std::env::var_os("XDG_RUNTIME_DIR").map(PathBuf::from));
    for folder in runtime_folders {
        sockets.extend(["bus", "systemd", "docker.sock", "podman"].map(|name| folder.join(name)));
    }
    if user.is_root() {
        sockets.extend(["/run/dbus", "/run/systemd/private"].map(PathBuf::from));
    }
    sockets
}

pub fn devices(with_hardware: bool) -> Vec<PathBuf> {
    let is_shown = |name: &str| {
        let is_hardware = HARDWARE.iter().any(|start| name.starts_with(start));
        DEVICES.contains(&name) || (with_hardware && is_hardware)
    };
    let entries = std::fs::read_dir("/dev").into_iter().flatten().flatten();
    entries.filter(|entry| is_shown(&entry.file_name().to_string_lossy())).map(|entry| entry.path()).collect()
}
